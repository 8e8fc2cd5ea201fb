"""A regression stream of sine functions, after Javed and White (2019)."""

import numpy as np
from pydantic import PositiveInt

from caml.data.examples import Examples
from caml.data.scaling import InputSpec
from caml.data.source import Source, Split
from caml.data.stream import Task, TaskStream
from caml.errors import InputError, checked
from caml.seeds import Purpose, create_generator

TEST_EXAMPLES = 100  # for each function


class Sines(Source):
    """Each task is one function a sin(x + φ), with a in [0.1, 5], φ in [0, π] and x in [-5, 5].

    An input is x, followed by the one-hot index of its function. The seed draws the functions.

    Parameters
    ----------
    tasks : int, default=10
    samples_per_task : int, default=400
    split : {"test", "validation"}, default="test"
        The two have different functions and examples.
    """

    @checked
    def __init__(
        self, tasks: PositiveInt = 10, samples_per_task: PositiveInt = 400, split: Split = "test"
    ) -> None:
        self.tasks, self.samples_per_task, self.split = tasks, samples_per_task, split

    def stream(self, seed: int, stored: InputSpec | None = None) -> TaskStream:
        spec = InputSpec((1 + self.tasks,), divisor=(1.0,), pixels=False, spatial=False)
        if self.has_classes:
            raise InputError("dataset=sines has real-valued targets; add objective=regression")
        if stored and stored.shape != spec.shape:
            raise InputError(f"the stored run takes {stored.describe()}, not {spec.describe()}")
        rng = create_generator(seed, Purpose.DATA, int(self.split == "validation"))
        amplitudes, phases = rng.uniform([0.1, 0], [5, np.pi], (self.tasks, 2)).T
        functions = np.arange(self.tasks).repeat(self.samples_per_task + TEST_EXAMPLES)
        x = rng.uniform(-5, 5, len(functions))
        targets = amplitudes[functions] * np.sin(x + phases[functions])
        raw = np.column_stack([x, np.eye(self.tasks)[functions]]).astype(np.float32)
        # As in every data set, a label is an index into the list of the targets' names.
        examples = Examples(raw, np.arange(len(x)), np.arange(len(x)), spec)
        tasks = [
            Task(str(index + 1), examples[rows[TEST_EXAMPLES:]], examples[rows[:TEST_EXAMPLES]])
            for index, rows in enumerate(examples.rows.reshape(self.tasks, -1))
        ]
        # The settings determine the data, and seeds must share a fingerprint to be pooled.
        return TaskStream(tasks, list(map(str, targets.tolist())), "sines")
