"""Evaluating an encoder: during training on validation classes, and afterwards in full."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from caml.compiling import read_clock
from caml.data.pools import ClassPool, ClassSplit
from caml.evaluation.statistics import estimate_mean
from caml.models.encoders import encode_inputs
from caml.models.heads import Head
from caml.representation import RepresentationLearner
from caml.representation.meta_test import MetaTest, Trial

LOSS_LOG_INTERVAL = 10
PLOTTED_EXAMPLES = 3


class ValidationCurve(Callback):
    """Logs the meta-loss, and the online accuracy of a head on the frozen encoder."""

    def __init__(self, meta_test: MetaTest, pool: ClassPool, writer: SummaryWriter | None) -> None:
        self.meta_test, self.pool, self.writer = meta_test, pool, writer
        self.seconds = 0.0
        self.curve: list[tuple[int, float]] = []

    def log_loss(self, step: int, loss: float) -> None:
        if (step - 1) % LOSS_LOG_INTERVAL == 0 and self.writer:
            self.writer.add_scalar("through_time/meta_loss", loss, step)

    def on_train_batch_end(self, trainer: Trainer, learner: LightningModule, *_: Any) -> None:
        assert isinstance(learner, RepresentationLearner)
        # The last step is validated by the meta-test's own tuning.
        if learner.step % self.meta_test.validate_every == 0 and learner.step < learner.steps:
            learner.read_losses()
            started = read_clock()
            encoded = self.meta_test.encode_pool(
                learner.encoder, self.pool, False, learner.get_hidden_layer()
            )
            self.add_point(learner.step, self.meta_test.tune_lr(encoded, "online")[1])
            self.seconds += read_clock() - started

    def add_point(self, step: int, accuracy: float) -> None:
        self.curve.append((step, accuracy))
        if self.writer:
            self.writer.add_scalar("through_time/validation_accuracy", accuracy, step)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "curve": list(self.curve)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds, self.curve = state_dict["seconds"], state_dict["curve"]


def run_meta_test(
    meta_test: MetaTest,
    encoder: nn.Module,
    split: ClassSplit,
    fine_tune_encoder: bool = False,
    hidden_layer: Head | None = None,
    track: Callable[..., Iterable[int]] = lambda items, description: items,
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the entries for results.json, and the arrays for the figure of the features."""
    validation = meta_test.encode_pool(encoder, split.validation, fine_tune_encoder, hidden_layer)
    test = meta_test.encode_pool(encoder, split.test, fine_tune_encoder, hidden_layer)
    counts = meta_test.get_class_counts(test)
    curves: dict[str, dict[str, Any]] = {}
    rates, validation_accuracy = {}, {}
    for order in meta_test.orders:
        rates[order], validation_accuracy[order] = meta_test.tune_lr(validation, order)
        trials = [Trial(task, rates[order]) for task in range(meta_test.tasks)]
        track_batches = partial(track, description=f"Meta-testing, {order}")
        accuracy = meta_test.run_trials(test, trials, order, counts, track_batches)
        for part, by_count in zip(("train", "test"), np.transpose(accuracy), strict=True):
            estimates = [estimate_mean(values) for values in by_count]
            widths = [e.half_width if meta_test.tasks > 1 else None for e in estimates]
            curves[f"{order}_{part}"] = {"mean": [e.mean for e in estimates], "half_width": widths}
    features = encode_inputs(encoder, [test.values]) if fine_tune_encoder else test.values
    plotted_rows = [members[0] for members in test.members[:PLOTTED_EXAMPLES]]
    results = {
        "metrics": {name: curve["mean"][-1] for name, curve in curves.items()},
        "classes_seen": counts,
        "curves": curves,
        "head_lr": rates,
        "validation_accuracy": validation_accuracy["online"],
        "representation": compute_sparsity(features),
    }
    arrays = {"examples": features[plotted_rows], "mean": features.abs().mean(0)}
    return results, {name: values.numpy(force=True) for name, values in arrays.items()}


def compute_sparsity(features: Tensor) -> dict[str, float]:
    """Return the fraction of features that an example activates, and that no example does."""
    active = features != 0
    dead_fraction = int((~active.any(0)).sum()) / active.shape[1]
    return {"active": int(active.count_nonzero()) / active.numel(), "dead": dead_fraction}
