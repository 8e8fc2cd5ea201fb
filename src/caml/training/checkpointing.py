"""Saving a run between batches, and restoring it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from caml.compiling import read_clock
from caml.config.schema import RunConfig
from caml.data.episodes import Episodes
from caml.data.ordered_stream import OrderedStream
from caml.data.stream import StreamChunk, TaskStream
from caml.errors import InputError
from caml.evaluation.representations import ValidationCurve
from caml.learners.state import copy_to_cpu
from caml.storage.checkpoints import (
    Checkpoint,
    copy_state_dict,
    read_checkpoint,
    read_samples,
    write_checkpoint,
    write_frozen_weights,
)
from caml.storage.directory import RunDirectory
from caml.training.loop import StreamProtocol


class Checkpointing(Callback):
    """Saves between batches, by the clock, so a short run writes one checkpoint: its last.

    `build_entries` gives the entries beside the learner's own. With no directory it only counts.
    """

    def __init__(
        self,
        directory: RunDirectory | None,
        config: RunConfig,
        build_entries: Callable[[], Checkpoint],
        data: TaskStream | OrderedStream | Episodes,
        evaluation: StreamProtocol | ValidationCurve,
    ) -> None:
        self.path = directory.checkpoint_file if directory else None
        self.config, self.build_entries, self.interval = (
            config,
            build_entries,
            config.checkpoint_seconds,
        )
        self.data, self.evaluation = data, evaluation
        self._started = self._saved = read_clock()
        self._earlier_seconds = self._saving_seconds = 0.0
        self._frozen_file = ""
        self._frozen_signature: list[tuple[str, int, int]] | None = None

    @property
    def train_seconds(self) -> float:
        elapsed = self._earlier_seconds + read_clock() - self._started
        return elapsed - self.evaluation.seconds

    def restore_checkpoint(self, learner: LightningModule) -> bool:
        """Go back to the run's last checkpoint. Returns whether it has one."""
        if not (self.path and self.path.exists()):
            return False
        checkpoint = read_checkpoint(self.path)
        if isinstance(self.evaluation, StreamProtocol):
            self.evaluation.restore_run(checkpoint, read_samples(self.path, checkpoint))
        try:
            learner.load_state_dict(checkpoint["learner"])
        except (RuntimeError, KeyError) as error:
            problem = f"{self.path} does not belong to the config.yaml beside it"
            if extra := sorted(checkpoint["learner"].keys() - learner.state_dict().keys()):
                problem += f", or its learner creates {extra[0]} only after its constructor"
            raise InputError(problem) from error
        self.data.position = checkpoint["position"]
        self.evaluation.load_state_dict(checkpoint["evaluation"])
        self._earlier_seconds = checkpoint["train_seconds"] + self.evaluation.seconds
        torch.set_rng_state(checkpoint["torch_rng"])
        if checkpoint["cuda_rng"] and torch.cuda.is_available():
            torch.cuda.set_rng_state_all(checkpoint["cuda_rng"])
        return True

    def save(self, learner: LightningModule) -> None:
        if not self.path:
            return
        started = read_clock()
        if isinstance(self.evaluation, StreamProtocol) and self.data.position == self.data.length:
            self.evaluation.run.learner.get_prepared_network()  # some learners train only now
        frozen_names, frozen_entries = self._save_frozen_weights(self.path)
        progress = frozen_entries | {
            "learner": copy_state_dict(learner, frozen_names),
            "position": self.data.position,
            "length": self.data.length,
            "evaluation": self.evaluation.state_dict(),
            "train_seconds": self.train_seconds,
            "torch_rng": torch.get_rng_state(),
            "cuda_rng": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
        }
        write_checkpoint(self.path, self.build_entries() | progress)
        self._saved = read_clock()
        self._saving_seconds = self._saved - started

    def _save_frozen_weights(self, path: Path) -> tuple[list[str], Checkpoint]:
        """Write them to a file of their own, if they have changed. A finished run has one file.

        Returns the learner's names that the checkpoint leaves out, and its entries for the rest.
        """
        if not isinstance(self.evaluation, StreamProtocol):
            return [], {}
        run = self.evaluation.run
        names = {
            f".{name}" for name, w in run.learner.model.named_parameters() if not w.requires_grad
        }
        # The average, the teacher and so on are copies of the model.
        weights = {
            name: weight
            for name, weight in run.learner.named_parameters()
            if not weight.requires_grad and name[name.find(".") :] in names
        }
        if self.data.position == self.data.length or not (weights or run.encoder):
            return [], {"encoder": run.get_encoder_state()}
        signature = [(name, w.data_ptr(), w._version) for name, w in weights.items()]
        if signature != self._frozen_signature:
            copies = {name: copy_to_cpu(weight) for name, weight in weights.items()}
            self._frozen_file = write_frozen_weights(
                path, self.data.position, copies, run.get_encoder_state()
            )
            self._frozen_signature = signature
        return list(weights), {"frozen_file": self._frozen_file}

    def on_train_batch_end(
        self, trainer: Trainer, learner: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        self.data.position += len(batch.labels) if isinstance(batch, StreamChunk) else 1
        # However large the buffer, saving takes about a twentieth of the time at most.
        wait = max(self.interval, 20 * self._saving_seconds) if self.interval else 0
        if read_clock() - self._saved >= wait:
            self.save(learner)
