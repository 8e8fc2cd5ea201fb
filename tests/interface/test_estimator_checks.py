"""The estimators in scikit-learn's own checks and searches."""

import pytest
from parcels import make_parcels
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from streams import split_target

import caml

_ORDER = "the learner takes its rows in order, so a weight of 2 is not a repeated row"
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": _ORDER,
    "check_sample_weight_equivalence_on_sparse_data": _ORDER,
}


@pytest.mark.slow
@parametrize_with_checks(
    [caml.Classifier(), caml.Classifier("experiment=tables"), caml.Regressor()],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_passes_check(estimator, check):
    check(estimator)


def test_a_grid_search_sets_single_settings():
    grid = {"classifier__learner__trees": [2, 5], "classifier__buffer": [1, 500]}
    pipeline = make_pipeline(caml.Classifier("experiment=tables buffer=7"))
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(
        *split_target(make_parcels())
    )
    config = search.best_estimator_[0].run_.config
    assert config.buffer == 500 and search.best_score_ > 0.95
    assert config.learner["trees"] == search.best_params_["classifier__learner__trees"]
