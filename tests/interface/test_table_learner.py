"""`experiment=tables`, as a fraud or a demand team would use it."""

import numpy as np
import pandas as pd
import pytest
from parcels import make_parcels, train_from_run, train_table
from sklearn import metrics
from streams import make_rare_events, make_series, split_target

import caml
from caml.errors import InputError


def run_loop(estimator, frame, delay=0):
    """Predict each row, and then teach the one whose label arrives. Yields the index too."""
    inputs, targets = split_target(frame)
    for row in range(len(frame)):
        if row > delay:
            yield row, inputs[row : row + 1]
        if row >= delay:
            estimator.partial_fit(inputs[row - delay :][:1], targets[row - delay :][:1])


def test_probabilities_of_a_rare_class_are_true():
    (frame, _), (later, truth) = make_rare_events(8000), make_rare_events(4000, seed=1)
    result, rate = train_table(frame), frame.y.mean()
    assert result.metrics["positive_rate"] == pytest.approx(rate, rel=1e-3)
    assert result.metrics["mean_probability"] == pytest.approx(rate, rel=0.2)
    assert result.metrics["log_loss"] < 0.7 * metrics.log_loss(frame.y, np.full(8000, rate))
    predicted = caml.Classifier.from_run(result.trained).predict_proba(later)[:, 1]
    assert predicted.mean() == pytest.approx(truth.mean(), rel=0.2)


@pytest.mark.parametrize("batch_size", [14, 1])
def test_late_confirmed_positives_hardly_move_the_flagged_fraction(batch_size):
    (frame, _), (later, _) = make_rare_events(8000), make_rare_events(4000, seed=1)
    late = frame[frame.y == 1][-14:]
    classifier = caml.Classifier("experiment=tables").fit(*split_target(frame.drop(late.index)))
    before = classifier.predict(later).mean()
    for start in range(0, 14, batch_size):
        classifier.partial_fit(*split_target(late[start : start + batch_size]))
    assert before > 0 and classifier.predict(later).mean() < before + 0.01


@pytest.mark.parametrize("has_classes", [True, False])
def test_batches_sorted_by_label_score_as_in_time_order(has_classes):
    frame, scores = make_series(4000, has_classes=has_classes), {}
    for is_sorted in (False, True):
        estimator = caml.Classifier("experiment=tables") if has_classes else caml.Regressor()
        for _, batch in frame.groupby(frame.index // 200):
            if hasattr(estimator, "run_"):
                scores.setdefault(is_sorted, []).append(estimator.score(*split_target(batch)))
            estimator.partial_fit(*split_target(batch.sort_values("y") if is_sorted else batch))
    assert np.mean(scores[True]) > np.mean(scores[False]) - 0.02


def test_a_file_sorted_by_label_predicts_every_class():
    frame, later = make_parcels(600), make_parcels(200, seed=1)
    run = train_table(frame.sort_values("y")).trained
    assert np.mean(run.predict(later, as_next=True) == later.y) > 0.95


@pytest.mark.parametrize("class_count", [2, 8])
def test_a_label_that_one_of_1000_categories_decides(class_count):
    rng = np.random.default_rng(0)
    shops = np.concatenate([rng.permutation(1000) for _ in range(11)])
    frame = pd.DataFrame({"shop": [f"shop {index}" for index in shops], "x": rng.random(11_000)})
    frame["y"] = rng.integers(class_count, size=1000)[shops]
    run = train_table(frame[:10_000]).trained
    assert caml.Classifier.from_run(run).score(*split_target(frame[10_000:])) > 0.95


@pytest.mark.parametrize("delay", [0, 2])
def test_prequential_scores_are_those_of_predict_in_the_same_loop(delay):
    frame = make_series(450, has_classes=True)
    classifier = caml.Classifier(f"experiment=tables dataset.delay={delay}")
    rows, outputs = [], []
    for row, inputs in run_loop(classifier, frame, delay):
        rows.append(row)
        outputs.append(
            dict(zip(classifier.classes_, classifier.predict_proba(inputs)[0], strict=True))
        )
    assert classifier.run_.learner.stack.sequential.is_fitted
    probabilities, labels = pd.DataFrame(outputs).fillna(0), frame.y[rows].to_numpy()
    actual, rare = (
        train_table(frame, f"dataset.delay={delay}").metrics,
        pd.Series(labels).value_counts().idxmin(),
    )
    assert actual["prequential"] == np.sum(probabilities.idxmax(axis=1) == labels) / len(frame)
    given = np.where(labels == "up", probabilities.up, probabilities.down)
    assert actual["log_loss"] == pytest.approx(-np.log(given.clip(1e-6)).mean(), rel=1e-4)
    for name, score in (
        ("roc_auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ):
        assert actual[name] == pytest.approx(score(labels == rare, probabilities[rare]), abs=2e-3)


def test_regression_scores_are_those_of_predict_in_the_same_loop():
    frame, regressor = make_series(300), caml.Regressor()
    errors, are_covered = [], []
    for row, inputs in run_loop(regressor, frame):
        errors.append(abs(regressor.predict(inputs)[0] - frame.y[row]))
        lower, upper = regressor.predict_interval(inputs)[0]
        are_covered.append(lower <= frame.y[row] <= upper)
    actual = train_table(frame, "objective=regression").metrics
    assert actual["mae"] == pytest.approx(np.mean(errors))
    assert actual["interval_coverage"] == pytest.approx(np.mean(are_covered))


def test_past_targets_help_only_the_next_row():
    frame = make_series(4000)
    result = train_table(frame[:3000], "objective=regression")
    # The hidden level's steps alone cost 0.24, and not knowing the level costs 0.98.
    assert result.metrics["mae"] < 0.4
    assert result.metrics["interval_coverage"] == pytest.approx(0.9, abs=0.02)
    regressor, (inputs, targets) = (
        caml.Regressor.from_run(result.trained),
        split_target(frame[3000:]),
    )
    predictions = regressor.predict(inputs)
    assert np.abs(predictions - targets).mean() < 1.3
    assert regressor.predict(inputs[500:501]) == predictions[500], "it may be any later row"
    lower, upper = regressor.predict_interval(inputs, coverage=0.8).T
    assert np.mean((lower <= targets) & (targets <= upper)) == pytest.approx(0.8, abs=0.15)


@pytest.mark.parametrize(
    "targets",
    [
        np.random.default_rng(0).geometric(0.03, 400),
        np.arange(400) % 60 + 18,
        np.arange(400) % 30 * 5,
    ],
    ids=["counts", "ages", "steps of five"],
)
def test_an_integer_target_needs_a_stated_objective(targets):
    frame = make_parcels().assign(y=targets)
    with pytest.raises(InputError, match=r"objective=regression .* objective=classification"):
        train_table(frame)
    assert "mae" in train_table(frame, "objective=regression").metrics
    classes = train_table(frame, "objective=classification").trained.classes
    assert len(classes) == len(set(targets))


def test_numbered_classes_need_no_objective():
    assert len(train_table(make_parcels().assign(y=np.arange(400) % 26)).trained.classes) == 26


def test_sample_weights_shift_the_probabilities_and_zero_removes_a_row():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=3000), "y": rng.integers(3, size=3000)})
    frame["w"] = np.array([1e-3, 3e-3, 0])[frame.y]
    from_file = caml.Classifier.from_run(train_table(frame, "dataset.weight=w").trained)
    from_python = caml.Classifier("experiment=tables").fit(
        frame[["x"]], frame.y, sample_weight=frame.w
    )
    for classifier in (from_file, from_python):
        assert classifier.n_features_in_ == 1
        np.testing.assert_allclose(
            classifier.predict_proba(frame).mean(0), [0.25, 0.75, 0], atol=0.04
        )


@pytest.mark.parametrize("objective", ["classification", "regression"])
def test_units_and_outlier_cells_change_little(objective):
    frame, name = make_series(1500, has_classes=objective == "classification"), "log_loss"
    changed = frame.assign(
        x0=1e-9 * frame.x0 + 1e-7, x1=frame.x1.mask(frame.index % 50 == 0, 1e300)
    )
    if objective == "regression":
        name, changed["y"] = "mae", frame.y + 1e3
    scores = [train_table(f, f"objective={objective}").metrics[name] for f in (frame, changed)]
    assert scores[1] == pytest.approx(scores[0], rel=0.1)


def test_outlier_targets_do_not_move_the_other_predictions():
    inputs = np.random.default_rng(0).normal(size=(2000, 4))
    targets = np.where(np.arange(2000) % 200, 3 * inputs[:, 0], 1e12)
    predictions = caml.Regressor().fit(inputs[:1500], targets[:1500]).predict(inputs[1500:])
    assert np.median(np.abs(predictions - 3 * inputs[1500:, 0])) < 0.2


@pytest.mark.parametrize(
    "large_rows", [slice(40, None, 85), slice(-300, None)], ids=["rare", "new"]
)
def test_large_targets_that_a_column_explains_are_learned(large_rows):
    rng, is_large = np.random.default_rng(0), np.zeros(3000, bool)
    is_large[large_rows] = True
    frame = pd.DataFrame({"x": rng.random(3000), "store": np.where(is_large, "warehouse", "shop")})
    regressor = caml.Regressor().fit(frame, rng.normal(np.where(is_large, 1000, 10)))
    queries = pd.DataFrame({"x": [0.2, 0.7], "store": "warehouse"})
    np.testing.assert_allclose(regressor.predict(queries), 1000, rtol=0.05)


def test_many_equally_likely_categories_are_no_drift():
    shops = np.random.default_rng(0).integers(1500, size=3000)
    frame = make_parcels(3000).assign(shop=[f"shop {index}" for index in shops])
    assert train_table(frame).results["drift"] == []


def test_a_later_run_may_change_the_settings_and_fill_an_empty_column():
    frame = make_parcels(900).assign(note=lambda f: f.y.where(f.index >= 300))
    frame["weight"] = frame.weight.mask(frame.index >= 300)
    train_table(frame[:300], output_directory="run")
    run = train_from_run(frame[300:], "learner.trees=5", "buffer=700").trained
    assert len(run.learner.stack.base.forest.splits) == 5
    for part in (frame[:300], frame[300:]):
        assert np.mean(run.predict(part) == part.y) > 0.95


def test_drift_is_flagged_with_its_row_and_columns():
    rng = np.random.default_rng(0)
    frame = make_parcels(5000).assign(city=rng.choice(["Rome", "Oslo"], 5000), x=rng.random(5000))
    assert train_table(frame).results["drift"] == []
    frame.loc[1620:, ["km", "city"]] = frame.loc[1620:].assign(km=frame.km + 500, city="Lima")
    frame.loc[3870:, "y"] = rng.permutation(frame.y[3870:])
    moved, relabelled = train_table(frame).results["drift"]
    assert moved["columns"] == ["city", "km"] and moved["row"] == pytest.approx(1620, abs=3)
    assert relabelled["columns"] == [] and relabelled["error_has_risen"]
    assert relabelled["row"] == pytest.approx(3870, abs=15)
    train_table(frame[:1620], output_directory="run")
    (event,) = train_from_run(frame[1620:1720]).results["drift"]
    assert (event["row"], event["columns"]) == (0, ["city", "km"])
