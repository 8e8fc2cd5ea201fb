"""Priority schemes (CAML, section 4.2)."""

from typing import Any

import numpy as np
from pydantic import PositiveFloat
from torch import Tensor

from caml.batch import Array
from caml.errors import checked


class Priority:
    """Entries are drawn from softmax(priority / temperature). A new scheme overrides `score`.

    Attributes that are numbers or arrays are checkpointed. `age` is the number of examples that
    have arrived.

    Parameters
    ----------
    temperature : float, default=1.0
        In the unit of the priorities. A higher one makes the draws more uniform.

    Attributes
    ----------
    gain : float
        What every entry's priority gains after each replay batch.
    is_a_time : bool
        Whether priorities are positions in the stream. Those differ so much that a large draw with
        replacement would repeat a few entries, so batches are drawn without replacement.
    accepts_tensors : bool
        Whether the methods also take tensors on the model's device. Otherwise they get NumPy
        arrays, at the cost of a read from the device. A subclass does not inherit it.
    tensor_attributes : tuple of str
        With `accepts_tensors`, the arrays that follow the model to its device.
    """

    gain = 0.0
    is_a_time = False
    accepts_tensors = False
    tensor_attributes: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        cls.accepts_tensors = vars(cls).get("accepts_tensors", False)

    @checked
    def __init__(self, temperature: PositiveFloat = 1.0) -> None:
        self.temperature = temperature

    def score(self, losses: Array, age: int) -> Array:
        """The priorities of entries that have these losses, or one number for all of them."""
        raise NotImplementedError

    def entering(self, slot: Any, loss: Any, age: int) -> Array:
        """The priority of the example that takes `slot`. On a device, `loss` has shape (1,)."""
        return self.score(loss if isinstance(loss, Tensor) else np.array([loss]), age)

    def replayed(self, slots: Array, losses: Array, age: int) -> Array:
        """The new priorities of the entries that were replayed, or None to keep theirs."""
        return self.score(losses, age)

    def revised(self, entry_classes: Array, incoming_classes: list[int], draws: float) -> Array:
        """New priorities for all entries, or None. It is called after each incoming batch.

        `draws` is the number of entries drawn for each incoming example: infinite with masking.
        """
        return None


class Uniform(Priority):
    """MER's draw."""

    accepts_tensors = True

    def score(self, losses: Array, age: int) -> float:
        return 0.0


class Loss(Priority):
    """The entry's loss at its last replay."""

    accepts_tensors = True

    def score(self, losses: Array, age: int) -> Array:
        return losses


class Newest(Priority):
    """Favours the entries that were stored or replayed last."""

    is_a_time = accepts_tensors = True

    def score(self, losses: Array, age: int) -> float:
        return age


class Oldest(Priority):
    """Favours the entries that have gone longest without replay."""

    is_a_time = accepts_tensors = True

    def score(self, losses: Array, age: int) -> float:
        return -age


class Dynamic(Loss):
    """The loss, plus a gain for each replay batch since the entry's last.

    Parameters
    ----------
    temperature : float, default=0.88
    gain : float, default=0.05
        In units of the loss.
    """

    accepts_tensors = True

    @checked
    def __init__(self, temperature: float = 0.88, gain: float = 0.05) -> None:
        super().__init__(temperature=temperature)
        self.gain = gain
