"""The replay buffer, priority schemes and replay augmentation."""

from caml.replay.augmentation import Augmentation
from caml.replay.balanced import Balanced
from caml.replay.learned import Learned
from caml.replay.priorities import Dynamic, Loss, Newest, Oldest, Priority, Uniform
from caml.replay.wary import Wary

__all__ = [
    "Augmentation",
    "Balanced",
    "Dynamic",
    "Learned",
    "Loss",
    "Newest",
    "Oldest",
    "Priority",
    "Uniform",
    "Wary",
]
