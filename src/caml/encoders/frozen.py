"""A frozen encoder in front of a stream learner."""

from dataclasses import asdict, dataclass, replace
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np
from rich.console import Console
from rich.progress import track
from torch import nn

from caml.backends.cost import measure_example_flops
from caml.config.parts import build_part
from caml.config.schema import Section
from caml.data.examples import Examples
from caml.data.holdout import check_encoder_holdout
from caml.data.scaling import InputSpec
from caml.data.stream import TaskStream
from caml.errors import InputError, check_size
from caml.models.encoders import encode_inputs
from caml.models.heads import Head, extract_hidden_layer
from caml.preprocessing.base import SQUARED_LENGTH
from caml.seeds import Purpose, use_seed
from caml.storage.checkpoints import copy_state_dict, load_finished_checkpoint
from caml.storage.directory import Config

CHUNK = 1024


@dataclass
class FrozenEncoder:
    settings: Config
    spec: InputSpec
    module: nn.Module
    trained_on: str = ""  # the fingerprint of its class split
    hidden_layer: Head | None = None  # of the head that was meta-learned with it, for meta-tests
    adaptation_flops: int = 0  # spent on it by this run

    @classmethod
    def from_run(cls, run: str | Path) -> Self:
        checkpoint = load_finished_checkpoint(run)
        if checkpoint["kind"] == "representation":
            prefix = "encoder."
            weights = {
                name.removeprefix(prefix): value
                for name, value in checkpoint["learner"].items()
                if name.startswith(prefix)
            }
            state = {"model": checkpoint["config"]["model"], "spec": checkpoint["spec"]}
            state |= {"weights": weights, "trained_on": checkpoint["fingerprint"]}
            head = [v for name, v in checkpoint["learner"].items() if name.startswith("head.")]
            return replace(cls.from_state(state), hidden_layer=extract_hidden_layer(head))
        raise InputError(f"encoder={run} is a stream learner's run, which trains no encoder")

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        spec = InputSpec(**state["spec"])
        with use_seed(0, Purpose.WEIGHTS):
            module = build_part(Section("model", state["model"]), nn.Module, input_shape=spec.shape)
        module.load_state_dict(state["weights"])
        return cls(state["model"], spec, module, state.get("trained_on", ""))

    def get_state(self) -> dict[str, Any]:
        weights = copy_state_dict(self.module)
        return {
            "model": self.settings,
            "spec": asdict(self.spec),
            "weights": weights,
            "trained_on": self.trained_on,
        }

    @property
    def precision(self) -> str:
        return "32-true"

    def compute_flops(self, example_count: int) -> int:
        """Of encoding that many examples."""
        return example_count * measure_example_flops(self.module, self.spec.shape)[0]

    def encode_parts(self, parts: list[Examples]) -> list[np.ndarray]:
        count = sum(map(len, parts))
        shown = track(
            parts,
            f"Encoding {count:,} examples",
            console=Console(stderr=True),
            disable=count < 10 * CHUNK,
        )
        return [self.features(part) for part in shown]

    def features(self, examples: Examples, exact: bool = False, store: bool = True) -> np.ndarray:
        """`exact` asks for float32. Without `store`, nothing is added to a feature cache."""
        chunks = (examples[s : s + CHUNK].inputs() for s in range(0, len(examples), CHUNK))
        return encode_inputs(self.module, chunks).numpy(force=True)

    def compute_cache_keys(self, examples: Examples, exact: bool = False) -> list[bytes]:
        """Each example's key in the feature cache; empty if this encoder caches nothing."""
        return [b""] * len(examples)

    def fit_feature_spec(self, examples: Examples) -> InputSpec:
        first = self.features(examples[:CHUNK])
        divisor = float(np.sqrt(np.square(first).sum(1).mean() / SQUARED_LENGTH)) or 1.0
        return InputSpec(first.shape[1:], divisor=(divisor,), pixels=False, spatial=False)

    def encode_stream(self, stream: TaskStream, stored: InputSpec | None) -> None:
        """Replace each example by its features, scaled as `stored` or by the first task's."""
        if self.trained_on:
            check_encoder_holdout(stream.list_tests(), self.trained_on)
        spec = stored or self.fit_feature_spec(stream.tasks[0].train)
        parts = [part for task in stream.tasks for part in (task.train, task.test) if len(part)]
        parts += [stream.shared_test] if stream.shared_test else []
        check_size(4 * sum(map(len, parts)) * prod(spec.shape), "the encoded stream")
        features = dict(zip(map(id, parts), self.encode_parts(parts), strict=True))

        def wrap_features(part: Examples) -> Examples:
            raw = features.get(id(part), np.empty((0, *spec.shape), np.float32))
            return Examples(raw, part.labels, np.arange(len(raw)), spec)

        stream.transform(wrap_features)


@dataclass
class FixedLengthEncoder(FrozenEncoder):
    """Its features have a fixed length, and `settings["width"]` values."""

    def fit_feature_spec(self, examples: Examples) -> InputSpec:
        """No example has a say in the features' scale."""
        return InputSpec((self.settings["width"],), divisor=(1.0,), pixels=False, spatial=False)

    def uses_bfloat16(self, exact: bool) -> bool:
        return self.precision == "bf16-mixed" and not exact

    def encode_parts(self, parts: list[Examples]) -> list[np.ndarray]:
        """All at once, under one progress bar; a stream's parts are rows of one array."""
        together = replace(parts[0], rows=np.concatenate([part.rows for part in parts]))
        return np.split(self.features(together), np.cumsum([len(part) for part in parts[:-1]]))
