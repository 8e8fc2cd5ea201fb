"""For tables: a forest, nearest neighbours and a linear model, stacked. See `caml.stacking`."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import NonNegativeInt, PositiveInt
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from caml.batch import Batch, fill_weights
from caml.data.scaling import InputSpec
from caml.errors import InputError, checked
from caml.learners.base import StreamLearner
from caml.learners.validation import as_inputs
from caml.models.layers import UNSEEN_LOGIT
from caml.objectives import Classification, Objective, Regression
from caml.stacking.arithmetic import standardise_features
from caml.stacking.module import StackModule
from caml.stacking.stack import Examples, Stack, StackSettings
from caml.stacking.state import get_stack_state, restore_stack

NEW_CATEGORY_DISTANCE = 1.0  # added to its standardised index
_THREAD_POOLS = ThreadpoolController().select(user_api="blas")


class Stacking(StreamLearner):
    """Experts on the latest rows, combined with weights that are learned online.

    It takes values on any scale, and NaN for a missing one. It always computes on the CPU.

    Parameters
    ----------
    input_shape : tuple of int
    classes : int
        The number of outputs: 1 for regression.
    buffer : int, default=10000
        The rows that the experts are fitted on; fewer if that would be over 4 million values.
    trees : int, default=24
    neighbours : int, default=12
    seed : int, default=0
    objective : Classification or Regression, default=None
    """

    takes_raw_tables = is_calibrated = True

    @checked
    def __init__(
        self,
        input_shape: tuple[int, ...],
        classes: PositiveInt,
        buffer: PositiveInt = 10_000,
        trees: PositiveInt = 24,
        neighbours: PositiveInt = 12,
        seed: NonNegativeInt = 0,
        objective: Objective | None = None,
    ) -> None:
        if objective and type(objective) not in (Classification, Regression):
            raise InputError(f"stacking has its own losses, and not {type(objective).__name__}'s")
        super().__init__(nn.Identity(), seed=seed, objective=objective)
        self.output_count, self.example_shape = classes, input_shape
        settings = prod(input_shape), (), self.objective.has_classes, buffer, trees, neighbours
        self.stack = Stack(StackSettings(*settings), self.rng)

    def set_input_spec(self, spec: InputSpec) -> None:
        if table := spec.create_table_preprocessor():
            settings = self.stack.settings._replace(category_inputs=tuple(table.category_inputs))
            self.stack = Stack(settings, self.rng)

    def learn_chunk(self, examples: Batch, task: int) -> None:
        self._learn_rows(examples)

    def learn_interleaved(
        self, queries: np.ndarray, positions: np.ndarray, examples: Batch, task: int
    ) -> np.ndarray:
        parts = self._learn_rows(examples, queries, positions)
        return np.concatenate(list(map(self._pad_classes, parts)))

    def compute_next_outputs(self, inputs: np.ndarray, task: int = 0) -> np.ndarray:
        with self._lock:
            outputs = self.stack.predict(_flatten_rows(inputs), are_next=True)
        return self._pad_classes(outputs)

    def decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """In regression, each value keeps the half-width of its interval beside it."""
        return outputs

    def compute_intervals(self, inputs: np.ndarray, coverage: float, are_next: bool) -> np.ndarray:
        with self._lock:
            values, half_widths = self.stack.predict(_flatten_rows(inputs), are_next, coverage).T
        return np.stack([values - half_widths, values + half_widths], 1)

    def standardise_inputs(self, inputs: np.ndarray) -> np.ndarray:
        """A category that has not been learned lies far from all that have."""
        stack, rows = self.stack, _flatten_rows(inputs)
        scaled = standardise_features(rows, stack.base.scaling[:, : rows.shape[1]])
        indices = stack.categories.indices
        scaled[:, indices] += NEW_CATEGORY_DISTANCE * (rows[:, indices] >= stack.categories.sizes)
        return scaled

    def get_standardised_rows(self) -> np.ndarray:
        return self.stack.base.scaled[:, : self.stack.settings.width]

    def get_class_sizes(self) -> np.ndarray:
        return self.stack.prior.sizes

    def get_network(self, task: int = 0) -> nn.Module:
        return StackModule(self.stack, self.output_count)

    def get_max_stored_class(self) -> int:
        return len(self.stack.prior.sizes) - 1

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"stack": get_stack_state(self.stack)}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.stack = restore_stack(state["stack"], self.stack.settings, self.rng)

    def _compute_outputs(self, inputs: np.ndarray, task: int) -> np.ndarray:
        if inputs.shape[1:] != self.example_shape:
            raise InputError(f"examples have shape {self.example_shape}, not {inputs.shape[1:]}")
        return self._pad_classes(self.stack.predict(_flatten_rows(inputs)))[:, : self.output_count]

    def _pad_classes(self, outputs: np.ndarray) -> np.ndarray:
        """The stack has outputs only up to the last class that it has learned."""
        if not self.objective.has_classes:
            return outputs
        logits = np.full((len(outputs), self.output_count), UNSEEN_LOGIT, np.float32)
        logits[:, : outputs.shape[1]] = outputs
        return logits

    def _learn_rows(
        self, examples: Batch, queries: np.ndarray | None = None, positions: Any = None
    ) -> list[np.ndarray]:
        """The objective's statistics are not updated, so a regression's outputs are its values."""
        inputs, count = _flatten_rows(examples.inputs), len(examples.targets)
        delays = np.full(count, self.label_delay) if examples.delays is None else examples.delays
        rows = Examples(inputs, examples.targets, fill_weights(examples).astype(float), delays)
        if queries is not None:
            queries = inputs if queries is examples.inputs else _flatten_rows(queries)
        if not rows.weights.all():
            is_kept = rows.weights > 0
            rows = Examples(*(column[is_kept] for column in rows))
            positions = None if queries is None else np.append(0, is_kept.cumsum())[positions]
        earlier_flops = self.stack.distance_flops
        with _THREAD_POOLS.limit(limits=1):  # on matrices this small, threads only wait
            outputs = self.stack.learn(rows, queries, positions)
        vars(self).update(
            example_count=self.example_count + count, incoming_targets=examples.targets
        )
        self.cost.closed_form_count += count
        self.cost.closed_form_flops += self.stack.distance_flops - earlier_flops
        return outputs

    def _convert_inputs(self, x: ArrayLike | Tensor) -> np.ndarray:
        return as_inputs(x, allows_nan=True)


def _flatten_rows(inputs: np.ndarray) -> np.ndarray:
    return np.require(inputs.reshape(len(inputs), prod(inputs.shape[1:])), np.float32, ["C", "W"])
