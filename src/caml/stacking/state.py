"""A stack's state as nested dicts. The names of its attributes are thus a stored format."""

from typing import Any

import numpy as np

from caml.stacking.memory import Rows
from caml.stacking.stack import Examples, Stack, StackSettings


def get_stack_state(stack: Stack) -> dict[str, Any]:
    state = _get_attributes(stack) | {"settings": tuple(stack.settings)}
    del state["rng"]  # the learner's
    return state


def restore_stack(
    state: dict[str, Any], settings: StackSettings, rng: np.random.Generator
) -> Stack:
    """Under other `settings` than the stored ones, a new stack learns the stored rows."""
    stored = Stack(StackSettings(*state["settings"]), rng)
    _set_attributes(stored, {key: value for key, value in state.items() if key != "settings"})
    if stored.settings == settings:
        return stored
    stack, width = Stack(settings, rng), stored.settings.width
    _learn_again(stack, stored.base.memory.get_rows(), width)
    stack.commit_block()
    stack.categories.take_statistics(stored.categories)  # they also hold the evicted rows
    for part in stored.pending:
        _learn_again(stack, Rows(*(part[name] for name in Rows._fields)), width)
    return stack


def _learn_again(stack: Stack, rows: Rows, width: int) -> None:
    """The `rows` have `width` inputs. The cells of columns that were appended since are missing."""
    inputs = np.full((len(rows.classes), stack.settings.width), np.nan, np.float32)
    inputs[:, list(stack.settings.category_inputs)] = 0
    inputs[:, :width] = rows.features[:, :width]
    targets = rows.classes if stack.has_classes else rows.values
    stack.learn(Examples(inputs, targets, rows.weights, np.zeros(len(inputs), np.int64)))


def _get_attributes(part: object) -> dict[str, Any]:
    items = vars(part).items()
    return {name: _get_attributes(v) if hasattr(v, "__dict__") else v for name, v in items}


def _set_attributes(part: object, state: dict[str, Any]) -> None:
    for name, value in state.items():
        if isinstance(value, dict):
            _set_attributes(getattr(part, name), value)
        else:
            setattr(part, name, value)
