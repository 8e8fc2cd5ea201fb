"""Carrying what a learner has learned into a new one with more classes, tasks or inputs."""

from typing import Any

import numpy as np
import torch

from caml.errors import InputError
from caml.learners import StreamLearner


def transfer_state(source: StreamLearner, target: StreamLearner, shape: tuple[int, ...]) -> None:
    """Each tensor fills the leading part of that in `target`, whose inputs have `shape`."""
    learned = source.state_dict()
    extra_state = learned["_extra_state"]
    if source.example_shape not in (None, shape):
        learned["_extra_state"] = _pad_stored_inputs(extra_state, shape[0]) | {"shape": shape}
    target.restore_frozen_layers(extra_state)
    state = target.state_dict()
    for name, new in state.items():
        # An average that is switched on only now starts at the weights.
        old = learned[name if name in learned else name.replace("average.", "model.", 1)]
        if not isinstance(old, torch.Tensor):
            state[name] = old
        elif name == "model.projection" and old.shape[1:] != new.shape[1:]:
            raise InputError("learner.random_features cannot change once the run has started")
        else:
            new[tuple(map(slice, old.shape))] = old
    target.load_state_dict(state)
    target.applied_settings |= source.applied_settings
    target.to(source.device).label_delay = source.label_delay


def pad_inputs(inputs: np.ndarray, width: int) -> np.ndarray:
    """Rows from before a table's column was appended, in which that column is missing."""
    return np.pad(inputs, ((0, 0), (0, width - inputs.shape[1])))


def _pad_stored_inputs(state: dict[str, Any], width: int) -> dict[str, Any]:
    padded = dict(state)
    for key, value in state.items():
        if isinstance(value, dict):
            padded[key] = _pad_stored_inputs(value, width)
        elif key == "inputs":
            padded[key] = torch.nn.functional.pad(value, (0, width - value.shape[1]))
    return padded
