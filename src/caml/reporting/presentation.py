"""A user's choice of the methods in a report, of their names, and of how numbers are shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from caml.errors import InputError
from caml.evaluation.statistics import estimate_mean

SPREADS = {"ci95": "95% interval", "sd": "standard deviation"}


@dataclass(frozen=True)
class Presentation:
    """`methods` are learners' names or groups' labels, and `names` has what each is shown as."""

    columns: Sequence[str] = ()
    methods: Sequence[str] = ()
    names: Sequence[str] = ()
    percent: bool = False
    spread: Literal["ci95", "sd"] = "ci95"

    def __post_init__(self) -> None:
        if self.spread not in SPREADS:
            raise InputError(f"spread={self.spread}: choose {' or '.join(SPREADS)}")
        if not isinstance(self.percent, bool):
            raise InputError(f"percent={self.percent}: choose true or false")
        if self.names and len(self.names) != len(self.methods):
            raise InputError(
                f"names= has {len(self.names)} items, but needs one for each of the "
                f"{len(self.methods)} in methods="
            )
        for setting, values in (("methods", self.methods), ("names", self.names)):
            if len(set(values)) < len(values):
                raise InputError(f"{setting}= has an item twice")

    def summarise_values(self, values: Sequence[float]) -> tuple[float, float]:
        """Return the mean and the spread, which is NaN for a single value."""
        mean, half_width, _ = estimate_mean(values)
        is_deviation = self.spread == "sd" and len(values) > 1
        return mean, float(np.std(values, ddof=1)) if is_deviation else half_width
