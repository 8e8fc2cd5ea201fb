"""iCaRL (Rebuffi et al., 2017), in one pass."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from caml.backends.autograd import AutogradSGD
from caml.batch import Batch, fill_weights, to_device
from caml.data.pools import group_rows_by_label
from caml.errors import checked
from caml.learners.replay import NO_CLASS, Prediction, ReplayLearner
from caml.models.heads import encode_one_hot
from caml.replay.buffer import UNLIMITED

# A longer task is cut here, which bounds the memory of a stream that has no tasks.
MAX_TASK_EXAMPLES = 25_000


class ICaRL(ReplayLearner):
    """Binary cross-entropy, in which the previous task's network sets the old classes' targets.

    A task's examples are kept until it ends. Herding then selects each class's exemplars, and only
    those are replayed. A class that the task has too is learned from its labels.

    Parameters
    ----------
    model : nn.Module
    lr : float, default=0.1
    replay_batch_size : int, default=10
    batches_per_example : int, default=1
    prediction : {"class_means", "head"}, default="class_means"
    **settings
        Those of `ReplayLearner`. `buffer` is the number of exemplars.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        lr: PositiveFloat = 0.1,
        replay_batch_size: NonNegativeInt = 10,
        batches_per_example: PositiveInt = 1,
        prediction: Prediction = "class_means",
        **settings: Any,
    ) -> None:
        super().__init__(model, prediction=prediction, **settings)
        self.require_classes()
        self.lr, self.replay_batch_size = lr, replay_batch_size
        self.batches_per_example, self.teacher = batches_per_example, deepcopy(model)
        # The exemplars are the first rows of the buffer, and the task's examples follow them.
        self.max_exemplar_count, self.buffer.size = self.buffer.size, UNLIMITED
        self.exemplar_count, self.task, self.old_classes = 0, 0, set[int]()

    @classmethod
    def list_ineffective_settings(cls, model_class: Any) -> list[str]:
        return ["eviction"]

    def learn_batch(self, batch: Batch, task: int) -> None:
        if task != self.task or len(self.buffer) - self.exemplar_count >= MAX_TASK_EXAMPLES:
            self._finish_task()
        self.task = task
        self.old_classes -= set(self.incoming_targets.tolist())
        super().learn_batch(batch, task)

    def flush(self) -> None:
        """This ends a task too, so each call of `partial_fit` with several examples is one."""
        super().flush()
        with self._use_training_mode(self.task):
            self.buffer.move_to(self.autograd.device)
            self._finish_task()

    def update_weights(self, backend: AutogradSGD) -> None:
        for _ in self.iterate_passes(self.batches_per_example):
            draw_count = min(self.replay_batch_size, self.exemplar_count)
            drawn = self.rng.choice(self.exemplar_count, draw_count, replace=False).tolist()
            batch = self.build_batch(to_device(self.list_batch_rows(drawn), backend.device))
            logits = backend.forward(batch.inputs)
            targets = encode_one_hot(batch.targets, logits.shape[1]).to(logits)
            if self.old_classes:
                old = to_device(np.array(sorted(self.old_classes)), backend.device)
                targets[:, old] = (
                    self._get_teacher().compute_outputs(batch.inputs).sigmoid()[:, old]
                )
            known = {*self._first_positions, *self.incoming_targets.tolist()} - {NO_CLASS}
            losses = binary_cross_entropy_with_logits(logits, targets, reduction="none")
            losses = losses[:, to_device(np.array(sorted(known)), backend.device)].sum(1)
            loss = (losses * fill_weights(batch)).mean()
            self.require_finite(loss)
            backend.apply_gradients(backend.compute_gradients(loss), self.lr)
        self.buffer.offer_incoming(self.example_count, self.rng)

    def prepare_chunk(self, examples: Batch, task: int) -> Batch:
        self._get_teacher()  # building it reads from the device
        return super().prepare_chunk(examples, task)

    def list_mean_rows(self) -> np.ndarray:
        """The exemplars that there would be if the task ended now."""
        return to_device(self._select_exemplars(), None)

    def on_weights_changed(self) -> None:
        """A teacher with other layers could not be stored, so distillation starts again."""
        super().on_weights_changed()
        shapes = ([w.shape for w in m.parameters()] for m in (self.model, self.teacher))
        if next(shapes) != next(shapes):
            self.teacher, self.old_classes = deepcopy(self.model), set()

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {
            "exemplar_count": self.exemplar_count,
            "task": self.task,
            "old_classes": sorted(self.old_classes),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.exemplar_count, self.task = state["exemplar_count"], state["task"]
        self.old_classes = set(state["old_classes"])

    def _get_teacher(self) -> AutogradSGD:
        teacher = self.get_backend(self.teacher)
        assert isinstance(teacher, AutogradSGD)
        return teacher

    @torch.no_grad()
    def _finish_task(self) -> None:
        if len(self.buffer) > self.exemplar_count:
            sizes = self._compute_quotas()
            self.buffer.retain_rows(self._select_exemplars(), np.arange(len(sizes)).repeat(sizes))
            self.exemplar_count, self.old_classes = (
                len(self.buffer),
                set(self._first_positions) - {NO_CLASS},
            )
            self.teacher.load_state_dict(self.model.state_dict())

    def _compute_quotas(self) -> np.ndarray:
        """Each class's number of exemplars: equal, but for those with too few examples."""
        sizes = np.bincount(self.buffer.get_entry_classes())
        ranks = np.concatenate([np.arange(size) for size in sizes])
        kept = np.argsort(ranks, kind="stable")[: self.max_exemplar_count]
        return np.bincount(np.arange(len(sizes)).repeat(sizes)[kept], minlength=len(sizes))

    def _select_exemplars(self) -> Tensor:
        """The buffer's rows, class by class, and within a class in the order of herding."""
        backend, selected = self.autograd, []
        members = group_rows_by_label(self.buffer.get_entry_classes())
        for rows, quota in zip(members, self._compute_quotas().tolist(), strict=True):
            chosen = to_device(rows, backend.device)
            if quota and rows[-1] >= self.exemplar_count:  # it has examples in this task
                chosen = chosen[run_herding(self.compute_entry_features(backend, rows), quota)]
            selected.append(chosen[:quota])
        return torch.cat(selected)


def run_herding(features: Tensor, count: int) -> Tensor:
    """Indices of `count` rows, each of which brings the mean direction closest to that of all."""
    directions = normalize(features)
    mean, total, chosen = directions.mean(0), torch.zeros_like(directions[0]), []
    exclusion = torch.zeros_like(directions[:, 0])
    for size in range(1, count + 1):
        distances = (directions + (total - size * mean)).square().sum(1)
        chosen.append((distances + exclusion).argmin(0, keepdim=True))
        total = total + directions[chosen[-1]][0]
        exclusion.index_fill_(0, chosen[-1], torch.inf)
    return torch.cat(chosen)
