"""What a run returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from caml.encoders.frozen import FrozenEncoder
from caml.inference.trained import TrainedRun, load_run


@dataclass
class Result:
    results: dict[str, Any]  # as in results.json
    folder: Path | None
    learned: TrainedRun | FrozenEncoder | None = None  # None: it is in the folder
    finished_earlier: bool = False

    @property
    def metrics(self) -> dict[str, float]:
        """NaN for one that is missing; "missing_metrics" in `results` has the reason."""
        metrics = self.results["metrics"]
        return {name: np.nan if value is None else value for name, value in metrics.items()}

    @property
    def accuracy(self) -> np.ndarray:
        """On task j after task i. For a representation learner, held out at each class count."""
        if "curves" in self.results:
            return np.array(self.results["curves"]["online_test"]["mean"])
        return np.array(self.results["accuracy"], float)

    @property
    def trained(self) -> Any:
        """A `TrainedRun`; for a representation learner, its `FrozenEncoder`."""
        if self.learned is None:
            assert self.folder
            load = FrozenEncoder.from_run if "curves" in self.results else load_run
            self.learned = load(self.folder)
        return self.learned

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={value:.3f}' for name, value in self.metrics.items())})"
