"""River's learners and refitted boosting, each of which predicts a row before it learns it."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from river import ensemble, forest, neighbors, preprocessing, stream
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

REFIT_COUNT = 32
RIVER_CLASSIFIERS = {
    "default forest": lambda: forest.ARFClassifier(seed=0),
    "tuned forest": lambda: forest.ARFClassifier(n_models=20, grace_period=15, delta=0.1, seed=0),
    "random patches": lambda: ensemble.SRPClassifier(seed=0),
    "neighbours": lambda: (
        preprocessing.StandardScaler()
        | neighbors.KNNClassifier(3, neighbors.LazySearch(window_size=1000))
    ),
}
RIVER_REGRESSORS = {
    "mean-leaf forest": lambda: forest.ARFRegressor(leaf_prediction="mean", seed=0),
    "wide forest": lambda: forest.ARFRegressor(
        max_features=0.6, grace_period=15, delta=0.1, leaf_prediction="mean", seed=0
    ),
}


def run_river(name: str, source: Path | pd.DataFrame, label: str) -> list[Any]:
    """Each row's prediction. A file holds numbers and a label."""
    model, predictions = (RIVER_CLASSIFIERS | RIVER_REGRESSORS)[name](), []
    if isinstance(source, Path):
        columns = dict.fromkeys(pd.read_csv(source, nrows=0).columns.drop(label), float)
        rows = stream.iter_csv(str(source), target=label, converters=columns)
    else:
        rows = zip(source.drop(columns=label).to_dict("records"), source[label], strict=True)
    for x, y in rows:
        predictions.append(model.predict_one(x))
        model.learn_one(x, y)
    return predictions


@threadpool_limits.wrap(1)
def run_boosting(frame: pd.DataFrame, label: str, has_classes: bool) -> np.ndarray:
    """Fitted on all earlier rows, each time that those have grown by a constant factor."""
    x, y = frame.drop(columns=label).to_numpy(float), frame[label].to_numpy()
    starts = np.geomspace(10, len(y), REFIT_COUNT + 1).round().astype(int).tolist()
    predictions = [np.repeat(y[:1], starts[0])]
    for start, stop in pairwise(starts):
        options = {"min_samples_leaf": min(20, 1 + start // 40), "early_stopping": False}
        model = (
            HistGradientBoostingClassifier(l2_regularization=1, **options)
            if has_classes
            else HistGradientBoostingRegressor(loss="absolute_error", **options)
        )
        predictions.append(model.fit(x[:start], y[:start]).predict(x[start:stop]))
    return np.concatenate(predictions)
