"""Fails when a learner's results change, as a reminder to raise `ALGORITHM_REVISION`."""

import numpy as np
import pandas as pd
import pytest

import caml
from caml.storage.directory import ALGORITHM_REVISION

# By revision and learner: the result of `compute_mean_logit`. Never edit a revision's
# values. A change of results gets a new revision, so that repeated sweeps do their jobs again.
RECORDED_VALUES = {
    1: {
        "online": 0.47679,
        "er": 0.49698,
        "er_ace": 0.52455,
        "derpp": 0.26736,
        "mer": 0.42062,
        "caml": 0.38502,
        "caml_plus": 1.36549,
        "gem": 0.19751,
        "ewc": 0.26446,
        "la_maml": 0.33377,
        "two_speed": 0.42944,
        "ridge": 3.9122,
        "class_means": 4.50502,
    }
}
RECORDED_VALUES[2] = RECORDED_VALUES[1]  # it changed the order of a task's examples


def compute_mean_logit(learner):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=40)
    frame = pd.DataFrame(rng.normal(np.eye(3)[labels], 0.5)).assign(word=rng.choice(["a", "b"], 40))
    run = caml.Classifier(f"learner={learner} model.width=8").fit(frame, labels).run_
    return float(np.abs(run.learner.compute_outputs(run.transform_inputs(frame))).mean())


@pytest.mark.parametrize("learner", RECORDED_VALUES[1])
def test_results_are_those_of_the_current_revision(learner):
    expected = RECORDED_VALUES[ALGORITHM_REVISION][learner]
    assert compute_mean_logit(learner) == pytest.approx(expected, rel=1e-3)
