"""A stream learner as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from caml.errors import InputError
from caml.experiment.estimator import Estimator
from caml.inference.inputs import Inputs, is_empty
from caml.preprocessing.label_values import build_label_array
from caml.preprocessing.labels import (
    check_discrete,
    encode_labels,
    extend_classes,
    map_names_to_values,
)


class Classifier(ClassifierMixin, Estimator):
    """A continual learner with `fit`, `partial_fit`, `predict` and `predict_proba`.

    The first examples fix the inputs' shape and scaling. Threads may share a classifier.

    Parameters
    ----------
    overrides : str or sequence of str, default=""
        Settings as on the command line, such as "learner=er buffer=64". For a table, use
        "experiment=tables".
    template : RunTemplate, default=None
        Set by `from_run`: the stored run's settings and encoder, to which `overrides` apply.

    Attributes
    ----------
    run_ : TrainedRun
        The trained run beneath, which `run_.save(directory)` stores.
    """

    has_classes = True

    def partial_fit(
        self, X: Inputs, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """New classes may come at any time, so naming `classes` in advance is optional."""
        declared = {} if classes is None else map_names_to_values(classes, "classes")
        with self._get_lock():
            X, y = self._check_inputs(X, not hasattr(self, "run_")), self._check_targets(y)
            if hasattr(self, "run_"):
                run = self.run_
                self._apply_changed_settings()
            elif is_empty(X) and not len(y):
                return self
            else:
                labels = map_names_to_values(y)
                check_discrete({} if declared else labels, len(y))
                run = self._start_run(X, y, list(declared or labels))
            run.add_classes(list(declared))
            run.record_label_values(declared)
            self._learn_examples(run, X, y, sample_weight, is_whole=False)
        return self

    @property
    def classes_(self) -> np.ndarray:
        """Sorted, and of the type that they were given in."""
        return self._sort_classes()[0]

    def predict_proba(self, X: Inputs) -> np.ndarray:
        """A row for each example, and a column for each of `classes_`."""
        with self._get_lock():
            order = self._sort_classes()[1]
            return self.run_.probabilities(self._check_inputs(X))[:, order]

    def predict(self, X: Inputs) -> np.ndarray:
        """The most probable class of each example."""
        with self._get_lock():
            classes, order = self._sort_classes()
            return classes[self.run_.probabilities(self._check_inputs(X))[:, order].argmax(1)]

    def score(self, X: Inputs, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. scikit-learn's own refuses classes such as 1.5."""
        names, codes = encode_labels(y)
        with self._get_lock():
            X = self._check_inputs(X)
            classes, numbers = extend_classes(self.run_.classes, names, warns=False)
            predictions = self.run_.predict(X)
        if len(predictions) != len(codes):
            raise InputError(f"there are {len(predictions)} examples but {len(codes)} labels")
        is_right = np.array(classes, object)[numbers[codes]] == np.array(predictions, object)
        return float(np.average(is_right, weights=sample_weight))

    def _list_outputs(self, y: Any) -> list[str]:
        labels = map_names_to_values(y)
        check_discrete(labels, len(y))
        return list(labels)

    def _sort_classes(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted classes, and the number that the run has for each."""
        check_is_fitted(self, "run_")
        classes = build_label_array(self.run_.classes, self.run_.label_values)
        try:
            order = classes.argsort()
        except TypeError:  # values of several types, or of one that has no order
            order = np.argsort(self.run_.classes)
        return classes[order], order
