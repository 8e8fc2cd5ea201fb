"""What the scikit-learn estimators share."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from caml.config.overrides import get_override_key
from caml.errors import InputError
from caml.experiment.estimator_settings import (
    RunTemplate,
    check_changeable,
    format_override,
    resolve_settings,
    split_overrides,
)
from caml.inference.inputs import CELL_SETTINGS, FILE_SETTINGS, Inputs, is_empty
from caml.inference.trained import TrainedRun, load_run
from caml.io.tables.typed import is_frame
from caml.locks import CopyableLock
from caml.training.fitting import make_trainer
from caml.training.process_state import preserve_process_state, use_threads


class Estimator(BaseEstimator):
    """The base class of `Classifier` and `Regressor`, which document its parameters."""

    has_classes: ClassVar[bool]
    run_: TrainedRun
    _applied_overrides: str | Sequence[str] = ""  # those that `run_` was last configured with

    def __init__(self, overrides: str | Sequence[str] = "", template: RunTemplate | None = None):
        self.overrides, self.template = overrides, template

    @classmethod
    def from_run(cls, run: TrainedRun | str | Path) -> Self:
        """Go on from a trained run or its directory."""
        run = run if isinstance(run, TrainedRun) else load_run(run)
        if run.objective.has_classes != cls.has_classes:
            kind, name = (
                ("regression", "Regressor") if cls.has_classes else ("classification", "Classifier")
            )
            raise InputError(f"a {cls.__name__} cannot go on from a {kind} run; use caml.{name}")
        estimator = cls(template=RunTemplate.from_run(run))
        estimator.run_ = run
        return estimator

    def fit(self, X: Inputs, y: Any, sample_weight: Any = None) -> Self:
        """Start again, and take one pass over the examples in their order."""
        X, y = self._check_inputs(X, is_new_run=True), self._check_targets(y)
        if is_empty(X):
            raise InputError("fit needs at least one example")
        with self._get_lock():
            run = self._start_run(X, y, self._list_outputs(y))
            self._learn_examples(run, X, y, sample_weight, is_whole=True)
        return self

    def set_params(self, **params: Any) -> Self:
        """It also takes single settings, such as `buffer` or `learner__lr`, into `overrides`."""
        super().set_params(**{k: params.pop(k) for k in ("overrides", "template") if k in params})
        if settings := {name.replace("__", "."): value for name, value in params.items()}:
            kept = [
                o for o in split_overrides(self.overrides) if get_override_key(o) not in settings
            ]
            self.overrides = [*kept, *map(format_override, settings, settings.values())]
        return self

    @property
    def n_features_in_(self) -> int:
        """The number of a table's input columns, or else of an example's values."""
        check_is_fitted(self, "run_")
        table, shape = self.run_.table, self.run_.raw_spec.shape
        return (
            sum(not column.appended for column in table.columns) if table else int(np.prod(shape))
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _get_lock(self) -> CopyableLock:
        # Not made in `__init__`, where scikit-learn allows only parameters. `setdefault` is atomic.
        return self.__dict__.setdefault("_lock", CopyableLock())

    def _check_inputs(self, X: Inputs, is_new_run: bool = False) -> Inputs:
        """Apply scikit-learn's checks to an array of features. Tables and images have their own."""
        if not is_new_run:
            check_is_fitted(self, "run_")
        if hasattr(X, "__array__") and not (is_frame(X) or hasattr(X, "shape")):
            X = np.asarray(X)
        is_array = sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biufc")
        is_array |= isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2
        if not is_array or X.ndim > 2 or not (is_new_run or len(self.run_.raw_spec.shape) == 1):
            return X
        try:
            X = check_array(X, accept_sparse=True, ensure_all_finite=False, ensure_min_samples=0)
        except ValueError as error:
            raise InputError(str(error)) from error
        if not is_new_run and not self.run_.spec.reading and X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return X

    def _check_targets(self, y: Any) -> Any:
        if y is None:
            raise InputError("fitting requires y to be passed, but the target y is None")
        y = np.asarray(y) if hasattr(y, "__array__") and not hasattr(y, "shape") else y
        is_column = isinstance(y, np.ndarray) and y.shape[1:] == (1,)
        return column_or_1d(y, warn=True) if is_column else y

    def _list_outputs(self, y: Any) -> list[str]:
        """The names of a new run's outputs."""
        raise NotImplementedError

    def _start_run(self, X: Inputs, y: Any, classes: list[str]) -> TrainedRun:
        config, encoder = resolve_settings(
            self.overrides, self.template, is_frame(X), self.has_classes
        )
        if len(y) == 1 and getattr(X, "ndim", 0) == 3 and len(X) > 1:
            X = X[None]  # one colour image
        run = TrainedRun.from_inputs(config, X, classes, encoder)
        _move_to_accelerator(run)
        return run

    def _learn_examples(
        self, run: TrainedRun, X: Inputs, y: Any, sample_weight: Any, is_whole: bool
    ) -> None:
        """`run_` is replaced only once the new run has taken its examples."""
        if is_whole and sample_weight is not None and not np.asarray(sample_weight).any():
            raise InputError("sample_weight is zero for every example")
        with use_threads(run.config.threads), run.learner.expect_examples(len(y) * is_whole):
            run.observe(X, y, sample_weight)
        self.run_, self._applied_overrides = run, deepcopy(self.overrides)

    def _apply_changed_settings(self) -> None:
        if self.overrides == self._applied_overrides:
            return
        run = self.run_
        old, new = (
            resolve_settings(overrides, self.template, bool(run.spec.reading), self.has_classes)[0]
            for overrides in (self._applied_overrides, self.overrides)
        )
        check_changeable(old, new)
        previous, run.config = run.config, new
        try:
            run.grow_learner(run.classes, run.tasks)
        except InputError:
            run.config = previous
            raise
        if run.spec.reading:
            run.spec.reading.update(
                {
                    k: new.dataset.get(k)
                    for k in (*CELL_SETTINGS, *FILE_SETTINGS)
                    if new.dataset.get(k) != old.dataset.get(k)
                }
            )
        _move_to_accelerator(run)
        self._applied_overrides = deepcopy(self.overrides)


def _move_to_accelerator(run: TrainedRun) -> None:
    device = torch.device("cpu")
    if run.config.trainer.get("accelerator") != "cpu":
        with preserve_process_state():
            device = make_trainer(run.config.trainer).strategy.root_device
    run.learner.to(device)
    if run.encoder:
        run.encoder.module.to(device)
