"""Ridge regression from running sums: a head that cannot forget (ACIL, RanPAC)."""

from contextlib import suppress
from math import prod
from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from caml.batch import DEVICES_WITHOUT_FLOAT64, Batch, to_device
from caml.errors import InputError, checked
from caml.learners.base import StreamLearner
from caml.learners.sufficient_statistics import SufficientStatistics
from caml.models.layers import UNSEEN_LOGIT
from caml.objectives import Classification, Objective, Regression
from caml.preprocessing.rescaling import Rescaling
from caml.seeds import Purpose, generate_torch_seed

FOLDS = 10
LEAVE_ONE_OUT_BATCH = 4096
MIN_THREADED_FEATURES = 2048  # features, from which on threads pay


class RidgeHead(nn.Module):
    projection: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, classes: int, random_features: int, seed: int) -> None:
        super().__init__()
        rng = torch.Generator().manual_seed(generate_torch_seed(seed, Purpose.WEIGHTS))
        self.register_buffer("projection", torch.randn(inputs, random_features, generator=rng))
        self.register_buffer("weight", torch.zeros(classes, random_features or inputs))
        self.register_buffer("bias", torch.full((classes,), UNSEEN_LOGIT))

    def compute_features(self, inputs: Tensor) -> Tensor:
        flat = inputs.flatten(1)
        return (flat @ self.projection).relu() if self.projection.shape[1] else flat

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(self.compute_features(inputs), self.weight, self.bias)


class Ridge(StreamLearner):
    """Equals training on all examples at once, in any order, and keeps none of them.

    Parameters
    ----------
    input_shape : tuple of int
    classes : int
        The number of outputs: 1 for regression.
    random_features : int, default=0
        The width of a fixed random ReLU layer before the head; 0 for none.
    penalty : float, default=None
        None chooses it by generalised cross-validation.
    balance : bool, default=True
        Whether every class counts as if it had the mean size.
    seed : int, default=0
    discriminant : bool, default=False
        Whether to solve linear discriminant analysis from the same sums.
    objective : Classification or Regression, default=None
    """

    model: RidgeHead
    counts_each_once = True

    @checked
    def __init__(
        self,
        input_shape: tuple[int, ...],
        classes: PositiveInt,
        random_features: NonNegativeInt = 0,
        penalty: PositiveFloat | None = None,
        balance: bool = True,
        seed: NonNegativeInt = 0,
        discriminant: bool = False,
        objective: Objective | None = None,
    ) -> None:
        if objective and type(objective) not in (Classification, Regression):
            raise InputError(f"ridge solves least squares, not {type(objective).__name__}'s loss")
        head = RidgeHead(prod(input_shape), classes, random_features, seed)
        super().__init__(head, objective=objective)
        self.penalty, self.balance, self.discriminant = penalty, balance, discriminant
        self.chosen_penalty = penalty or 1.0
        # A regression's sums are those of one class, with the target as a first feature.
        self._first_feature = int(not self.objective.has_classes)
        if self._first_feature:
            head.bias.zero_()
            if discriminant:
                raise InputError("learner.discriminant needs classes; regression has none")
        width = self._first_feature + head.weight.shape[1]
        shapes = (width, width), (classes, width), (classes,)
        self._sums = SufficientStatistics(*(torch.zeros(s, dtype=torch.float64) for s in shapes))
        self._target_shift = 0.0  # the first target; sums of large targets would lose precision
        self._solved_for: tuple[Any, ...] | None = None

    @property
    def can_rescale_inputs(self) -> bool:  # type: ignore[override]
        return not self.model.projection.shape[1]

    def rescale_inputs(self, rescaling: Rescaling) -> None:
        gram, sums, counts = (values.numpy(force=True) for values in self._sums.symmetrise())
        rescaling.apply(gram[:, self._first_feature :], sums.sum(0))
        rescaling.apply(sums[:, self._first_feature :], counts)
        rescaling.apply(gram.T[:, self._first_feature :], sums.sum(0))
        self._sums = SufficientStatistics(
            *(to_device(values, self._sums.gram.device) for values in (gram, sums, counts))
        )
        self._solved_for = None

    @property
    def gains_from_threads(self) -> bool:
        return len(self._sums.gram) >= MIN_THREADED_FEATURES

    def learn_chunk(self, examples: Batch, task: int) -> None:
        features, targets = self._compute_features(examples.inputs), examples.targets
        if self._first_feature:
            self._target_shift = self._target_shift if self.example_count else float(targets[0])
            features = torch.column_stack(
                [to_device(targets - self._target_shift, features.device), features]
            )
        classes = to_device(self.objective.get_classes(targets), features.device)
        self._sums.add_examples(features, classes, to_device(examples.weights, features.device))
        self.count_examples(examples)
        width = features.shape[1]
        self.cost.closed_form_count += len(features)
        self.cost.closed_form_flops += len(features) * (
            2 * self.model.projection.numel() + width**2
        )

    def get_network(self, task: int = 0) -> nn.Module:
        """Solves only now that a prediction is requested."""
        request = (self.example_count, self.penalty, self.balance, self.discriminant)
        if self._solved_for != request and self._sums.counts.any():
            self._sums.symmetrise()
            weights, biases = (
                self._solve_regression() if self._first_feature else self._solve_classes()
            )
            self.model.weight.copy_(weights.float())
            self.model.bias.copy_(biases.float())
            self._solved_for = request
        return self.model

    def _normalise_weights(
        self, sums: SufficientStatistics
    ) -> tuple[SufficientStatistics, float | None]:
        """The sums and the penalty for sample weights of mean 1, which can be read as counts."""
        factor = self.example_count / float(sums.counts.sum())
        scaled = sums if factor == 1 else SufficientStatistics(*(factor * part for part in sums))
        return scaled, self.penalty and factor * self.penalty

    def _solve_classes(self) -> tuple[Tensor, Tensor]:
        basis = self._find_example_basis(one_solve=self.penalty is not None)
        sums, penalty = self._normalise_weights(self._sums.project_onto(basis))
        self.chosen_penalty = penalty or sums.select_penalty(*sums.compute_class_moments())
        weights, biases = sums.solve_head(self.chosen_penalty, self.balance, self.discriminant)
        return weights if basis is None else weights @ basis.T, biases

    def _solve_regression(self) -> tuple[Tensor, Tensor]:
        """The outputs are standardised, as those of every other learner are."""
        assert isinstance(self.objective, Regression)
        sums, penalty = self._normalise_weights(self._sums)
        sums, moments, spread, mean = sums.split_target()
        self.chosen_penalty = penalty or sums.select_penalty(moments, spread)
        weights, shift = sums.solve_regression(moments, self.chosen_penalty)
        offset, deviation = self.objective.scaling[:, 0]
        return weights / deviation, (mean + shift + (self._target_shift - offset)) / deviation

    def compute_out_of_fold_logits(self, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """By cross-validation: a part of the examples at a time is taken out of the sums."""
        self.get_network()
        self._sums.symmetrise()
        features = self._compute_features(inputs)
        classes = to_device(labels, features.device)
        basis: Tensor | None
        wide = 2 * (len(features) + len(self._sums.counts)) < features.shape[1]
        needs_freedom, freedom = self.balance and not self.discriminant, None
        # With many examples, taking a few out hardly changes it.
        if wide and needs_freedom and self.example_count > features.shape[1]:
            freedom = self._sums.estimate_degrees_of_freedom(self.chosen_penalty)
        if wide and (freedom is not None or not needs_freedom):
            basis = self._sums.compute_head_basis(features, self.chosen_penalty)
        else:
            basis = self._find_example_basis(one_solve=False)
        sums = self._sums.project_onto(basis)
        features = features if basis is None else features @ basis
        # By content, so that the order of arrival makes no difference here either.
        order = np.lexsort((inputs.reshape(len(inputs), -1).sum(1), labels))
        # A class's only example says nothing of how well that class is known.
        order = order[self._sums.counts.numpy(force=True)[labels[order]] > 1]
        logits = np.full((len(labels), len(self._sums.counts)), np.nan)
        for rows in (order[fold::FOLDS] for fold in range(min(FOLDS, len(order)))):
            rest = SufficientStatistics(*map(torch.clone, sums))
            rest.add_examples(features[rows], classes[rows], sign=-1).symmetrise()
            # Rounded copies of the examples can take out more than a small penalty covers.
            for penalty in self.chosen_penalty * np.logspace(0, 8, 9):
                with suppress(torch.linalg.LinAlgError):
                    head = rest.solve_head(penalty, self.balance, self.discriminant, freedom)
                    logits[rows] = (features[rows] @ head[0].T + head[1]).numpy(force=True)
                    break
        return logits

    def compute_leave_one_out_scores(self, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For examples that were learned with a weight of 1. A class's score is about 0 to 1."""
        self.get_network()
        sums, parts = self._sums.symmetrise(), []
        for start in range(0, len(labels), LEAVE_ONE_OUT_BATCH):
            rows = slice(start, start + LEAVE_ONE_OUT_BATCH)
            features = self._compute_features(inputs[rows])
            classes = to_device(labels[rows], features.device)
            parts.append(sums.compute_leave_one_out_scores(features, classes, self.chosen_penalty))
        return torch.cat(parts).numpy(force=True)

    def _find_example_basis(self, one_solve: bool) -> Tensor | None:
        """None unless the work is quicker in that basis, which takes some finding itself."""
        few = (12 if one_solve else 1.5) * self.example_count <= len(self._sums.gram)
        return self._sums.compute_example_basis(self.example_count) if few else None

    def _compute_features(self, inputs: np.ndarray) -> Tensor:
        features = self.model.compute_features(self.autograd.to_tensor(inputs))
        return features.to(self._sums.gram.device).double()

    def _apply(self, *arguments: Any, **keywords: Any) -> Self:
        """The sums follow the model to a device that has float64, and never change their type."""
        device = super()._apply(*arguments, **keywords).model.weight.device
        if device.type not in DEVICES_WITHOUT_FLOAT64:
            self._sums = SufficientStatistics(*(part.to(device) for part in self._sums))
        return self

    def get_state(self) -> dict[str, Any]:
        solved = {
            "solved_for": self._solved_for,
            "penalty": self.chosen_penalty,
            "shift": self._target_shift,
        }
        return super().get_state() | self._sums.symmetrise()._asdict() | solved

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._solved_for, self.chosen_penalty = state["solved_for"], state["penalty"]
        self._target_shift = state.get("shift", 0.0)  # only regression has one
        for name, sums in self._sums._asdict().items():  # there may be more classes or inputs now
            sums.zero_()[tuple(map(slice, state[name].shape))] = torch.from_numpy(state[name])
