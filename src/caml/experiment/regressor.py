"""A stream learner as a scikit-learn regressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from caml.batch import INTERVAL_COVERAGE
from caml.experiment.estimator import Estimator
from caml.inference.inputs import Inputs, is_empty
from caml.objectives import Objective


class Regressor(RegressorMixin, Estimator):
    """A continual learner of one number, with `fit`, `partial_fit` and prediction intervals.

    Threads may share a regressor.

    Parameters
    ----------
    overrides : str or sequence of str, default=""
        Settings as on the command line. The default learner is that of `experiment=tables`.
    template : RunTemplate, default=None
        Set by `from_run`: the stored run's settings and encoder, to which `overrides` apply.

    Attributes
    ----------
    run_ : TrainedRun
        The trained run beneath, which `run_.save(directory)` stores.
    """

    has_classes = False

    def partial_fit(self, X: Inputs, y: Any, sample_weight: Any = None) -> Self:
        """Go on with these examples, in their order."""
        with self._get_lock():
            X, y = self._check_inputs(X, not hasattr(self, "run_")), self._check_targets(y)
            if hasattr(self, "run_"):
                run = self.run_
                self._apply_changed_settings()
            elif is_empty(X) and not len(y):
                return self
            else:
                run = self._start_run(X, y, self._list_outputs(y))
            self._learn_examples(run, X, y, sample_weight, is_whole=False)
        return self

    def predict(self, X: Inputs) -> np.ndarray:
        """A value for each example."""
        with self._get_lock():
            X = self._check_inputs(X)
            return np.array(self.run_.predict(X), np.float64)

    def predict_interval(self, X: Inputs, coverage: float = INTERVAL_COVERAGE) -> np.ndarray:
        """Each example's lower and upper bound, which hold about `coverage` of the targets."""
        with self._get_lock():
            X = self._check_inputs(X)
            return self.run_.predict_interval(X, coverage)

    def _list_outputs(self, y: Any) -> list[str]:
        return ["prediction"]

    def _check_targets(self, y: Any) -> np.ndarray:
        return np.atleast_1d(Objective().encode_targets(super()._check_targets(y)))
