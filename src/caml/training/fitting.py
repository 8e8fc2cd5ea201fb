"""A quiet Lightning Trainer that checkpoints and resumes."""

import logging
import signal
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.accelerators import AcceleratorRegistry
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException

from caml.errors import InputError
from caml.training.checkpointing import Checkpointing
from caml.training.process_state import LIGHTNING_PACKAGES
from caml.training.signals import InterruptedRunError, install_signal_handler, raise_interrupt

LIMITS = ("max_time", "limit_train_batches")
CLIPPING = ("gradient_clip_val", "gradient_clip_algorithm")
# The Trainer's other arguments are about epochs, validation loops, loggers and several devices.
SETTINGS = ("accelerator", "devices", "precision", "deterministic", "benchmark", *CLIPPING, *LIMITS)
PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")


def make_trainer(settings: Mapping[str, Any], callbacks: Sequence[Callback] = ()) -> Trainer:
    for name in LIGHTNING_PACKAGES:
        logging.getLogger(name).setLevel(logging.ERROR)
    # These advise on batch-wise training, for which a stream has no use.
    warnings.filterwarnings("ignore", module="|".join(LIGHTNING_PACKAGES))
    if ineffective := _format_overrides(settings, [key for key in settings if key not in SETTINGS]):
        raise InputError(
            f"{ineffective} does not apply: a run is one pass, as long as its data or "
            f"learner.steps. The trainer's settings are {', '.join(SETTINGS)}"
        )
    device = str(settings.get("accelerator"))
    if device in AcceleratorRegistry and not AcceleratorRegistry.get(device).is_available():
        raise InputError(
            f"trainer.accelerator={device}: torch finds no such device on this machine; "
            "use trainer.accelerator=cpu or auto"
        )
    try:
        trainer = Trainer(
            max_epochs=1,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            # A job on Slurm is one process, not a rank of a distributed one.
            plugins=[LightningEnvironment()],
            callbacks=list(callbacks),
            **settings,
        )
    except (MisconfigurationException, ImportError, RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{_format_overrides(settings, list(settings))}: {reason}") from error
    if trainer.world_size > 1:
        raise InputError("trainer.devices: a run uses one device; spread seeds with a sweep")
    # On a CPU, Lightning turns 16-mixed into bf16-mixed.
    requested = str(settings.get("precision") or 32).partition("-")[0]
    if trainer.precision not in PRECISIONS or not trainer.precision.startswith(requested):
        raise InputError(
            f"{_format_overrides(settings, ['precision'])}: choose 32, bf16-mixed or, on a GPU, "
            "16-mixed"
        )
    if "gradient_clip_algorithm" in settings and not trainer.gradient_clip_val:
        raise InputError("trainer.gradient_clip_algorithm needs a trainer.gradient_clip_val")
    return trainer


def fit(
    trainer: Trainer, learner: LightningModule, checkpointing: Checkpointing, bar: Callback
) -> float:
    """Train from the last checkpoint to the end of the data. Returns the seconds of training."""
    data, settings = checkpointing.data, checkpointing.config.trainer
    if trainer.gradient_clip_val and not learner.automatic_optimization:
        raise InputError(
            f"{_format_overrides(settings, CLIPPING)} applies only to representation learners; "
            "a stream learner takes optimizer.clip_norm or optimizer.clip_value"
        )
    # A finished checkpoint is left as it is, since later runs know it by its content.
    trained = checkpointing.restore_checkpoint(learner) and data.position == data.length
    callbacks = [checkpointing.evaluation, checkpointing, bar, _SaveOnSignal(checkpointing)]
    trainer.callbacks += callbacks  # type: ignore[attr-defined]
    if data.position < data.length:
        try:
            trainer.fit(learner, datamodule=data)
        except SIGTERMException as stop:  # it came while Lightning was setting up
            raise InterruptedRunError(signal.SIGTERM) from stop
        except SystemExit as stop:
            if isinstance(cause := stop.__context__, KeyboardInterrupt):  # Lightning exits on it
                raise InterruptedRunError(*cause.args or [signal.SIGINT]) from stop
            raise
    seconds = checkpointing.train_seconds
    if not trained:
        checkpointing.save(learner)
    if data.position < data.length:
        raise InputError(
            f"{_format_overrides(settings, LIMITS) or 'the learner'} ended the run at "
            f"{data.position} of {data.length}; resume= or the same sweep goes on from there"
        )
    # The Trainer hands the learner back on the CPU.
    learner.to(trainer.strategy.root_device)
    return seconds


def _format_overrides(settings: Mapping[str, Any], keys: Sequence[str]) -> str:
    return " ".join(f"trainer.{key}={settings[key]}" for key in keys if key in settings)


class _SaveOnSignal(Callback):
    """Holds a signal back until the batch is over and saved, then passes it to its handler.

    That handler stops the run, or is Submitit's and requeues it.
    """

    def __init__(self, checkpointing: Checkpointing) -> None:
        self.checkpointing = checkpointing
        self.handlers: dict[int, Any] = {signal.SIGTERM: raise_interrupt}
        for number in signal.Signals:
            handler = signal.getsignal(number)
            if number.name in ("SIGTERM", "SIGUSR1", "SIGUSR2") and callable(handler):
                self.handlers[number] = handler
        self.deferred: list[int] = []
        self.handler_stack = ExitStack()

    def on_train_start(self, *_: Any) -> None:
        for number in self.handlers:
            self.handler_stack.enter_context(
                install_signal_handler(number, lambda got, _: self.deferred.append(got))
            )

    def on_train_batch_end(self, trainer: Trainer, learner: LightningModule, *_: Any) -> None:
        while self.deferred:
            self.checkpointing.save(learner)
            number = self.deferred.pop(0)
            self.handlers[number](number, None)

    def on_train_end(self, trainer: Trainer, learner: LightningModule) -> None:
        self.handler_stack.close()
        self.on_train_batch_end(trainer, learner)

    def on_exception(self, *_: Any) -> None:
        self.handler_stack.close()
