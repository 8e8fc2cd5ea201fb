"""From an estimator's overrides to the settings of its run."""

import json
import shlex
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from caml.config.build import build_objective
from caml.config.messages import convert_hydra_errors
from caml.config.overrides import compose_run, get_override_key
from caml.config.parts import resolve_class
from caml.config.resolution import PRESET_GROUPS, is_representation_run, resolve_config
from caml.config.schema import PATCHES, RunConfig
from caml.config.unused import find_unused_settings
from caml.encoders.frozen import FrozenEncoder
from caml.errors import InputError, SettingWarning, emit_warning
from caml.inference.inputs import CELL_SETTINGS, FILE_SETTINGS, TABLE_SETTINGS
from caml.inference.trained import TrainedRun
from caml.learners import StreamLearner
from caml.models import PatchEncoder
from caml.storage.directory import flatten_config

_TABLE_KEYS = {f"dataset.{key}" for key in TABLE_SETTINGS}
# Of these sections, an estimator uses only the listed settings: it reads and scores no data set.
_PARTLY_USED = ("dataset.", "evaluation.", "metric", "trainer.", "checkpoint_seconds", "data_dir")
_USED = {
    *_TABLE_KEYS,
    "dataset.max_size",
    "dataset.text",
    "trainer.accelerator",
    "trainer.precision",
}
# What `set_params` may change between two calls of `partial_fit`.
_CHANGEABLE = (
    *("learner.", "priority.", "augment.", "optimizer.", "trainer."),
    *("batch", "backend", "buffer", "threads"),
    *(f"dataset.{key}" for key in (*CELL_SETTINGS, *FILE_SETTINGS) if key != "categories"),
)
_FIXED = ("learner.name", "priority.name", "dataset.name")


@dataclass(frozen=True, repr=False)
class RunTemplate:
    """What a stored run was set up with, and nothing that it learned."""

    config: RunConfig
    encoder: FrozenEncoder | None = field(default=None, compare=False)

    @classmethod
    def from_run(cls, run: TrainedRun) -> Self:
        config, encoder = run.config.to_dict(), run.encoder
        config.pop("from_run", None)
        config["trainer"] |= {"accelerator": "cpu"}  # where a stored run is loaded
        if reading := {k: v for k, v in run.spec.reading.items() if k in TABLE_SETTINGS}:
            config["dataset"] = {"_target_": "caml.data.TableFile", "name": "table"} | reading
        if encoder and isinstance(encoder.module, PatchEncoder):  # it is fitted anew
            config |= {"encoder": PATCHES, "encoder_features": encoder.settings["features"]}
            encoder = None
        return cls(RunConfig.from_dict(config), encoder)

    def __repr__(self) -> str:
        return f"RunTemplate(learner={self.config.learner.name})"


def split_overrides(overrides: str | Sequence[str]) -> list[str]:
    return shlex.split(overrides) if isinstance(overrides, str) else list(overrides)


def format_override(key: str, value: Any) -> str:
    """In Hydra's syntax, which JSON's suits for all but a string."""
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    return f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"


def resolve_settings(
    overrides: str | Sequence[str], template: RunTemplate | None, is_table: bool, has_classes: bool
) -> tuple[RunConfig, FrozenEncoder | None]:
    """The config, and the `template`'s encoder if that still applies."""
    arguments = split_overrides(overrides)
    typed = set(map(get_override_key, arguments))
    if typed & set(PRESET_GROUPS):
        template = None
    is_text = "experiment=text" in arguments
    if (
        not is_text
        and "dataset" not in typed
        and (is_table or typed & _TABLE_KEYS)
        and not template
    ):
        arguments.insert(0, "dataset=table")
    if not (has_classes or template or typed & {"learner", *PRESET_GROUPS}):
        arguments.insert(0, "learner=stacking")
    if not (has_classes or template or "objective" in typed):
        arguments.insert(0, "objective=regression")
    with convert_hydra_errors():
        composed, run_overrides = compose_run(arguments)
        if composed.from_run or composed.resume:
            raise InputError("to go on from a stored run, call the class's from_run(directory)")
        stored = template.config if template else None
        config = resolve_config(composed, run_overrides, sweeping=False, stored=stored)
    if is_representation_run(config):
        raise InputError(f"learner={config.learner.name} learns an encoder, not classes")
    if build_objective(config).has_classes != has_classes:
        problem = "a Classifier cannot regress" if has_classes else "a Regressor cannot classify"
        raise InputError(f"{problem}; use caml.{'Regressor' if has_classes else 'Classifier'}")
    unused = find_unused_settings(composed, config, run_overrides) + [
        override
        for override in run_overrides
        if override.lstrip("+").startswith(_PARTLY_USED)
        and get_override_key(override) not in _USED
        and override != "dataset.order=given"
    ]
    if resolve_class(config.learner, StreamLearner).takes_raw_tables:  # it reads the delay
        unused = [setting for setting in unused if get_override_key(setting) != "dataset.delay"]
    for setting in dict.fromkeys(unused):
        emit_warning(f"{setting} has no effect on this estimator", SettingWarning)
    keeps_encoder = template and not any(name.startswith("encoder") for name in typed)
    return config, deepcopy(template.encoder) if template and keeps_encoder else None


def check_changeable(old: RunConfig, new: RunConfig) -> None:
    """Refuse a change of settings that only a new start can take up."""
    old_values, new_values = flatten_config(old.to_dict()), flatten_config(new.to_dict())
    for key in sorted(old_values | new_values, key=lambda key: key not in _FIXED):
        is_changed = old_values.get(key) != new_values.get(key)
        if is_changed and (key in _FIXED or not key.startswith(_CHANGEABLE)):
            raise InputError(
                f"{key.removesuffix('.name')}={new_values.get(key)} differs from what the "
                f"estimator was trained with ({old_values.get(key)}), and partial_fit cannot "
                "change it; call fit to start again"
            )
