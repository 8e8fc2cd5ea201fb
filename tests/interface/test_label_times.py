"""`dataset.label_time`: each label is learned once its own time has passed."""

import numpy as np
import pandas as pd
import pytest
from parcels import train_from_run, train_table
from streams import make_series

from caml.data import ordered_stream
from caml.errors import DataWarning, InputError
from caml.evaluation.prequential import PrequentialScores

TIMES = "dataset.time=t", "dataset.label_time=known"


def make_timed_series(row_count=500, has_classes=True):
    """Some rows share a time, and labels overtake each other."""
    rng, frame = np.random.default_rng(0), make_series(row_count, has_classes=has_classes)
    frame["t"] = rng.integers(3, size=row_count).cumsum()
    return frame.assign(known=frame.t + rng.geometric(0.4, row_count) ** 2 - 1)


@pytest.fixture
def outputs(monkeypatch):
    """The learner's highest output for every row that is scored, in order."""
    recorded, add_predictions = [], PrequentialScores.add_predictions

    def record_outputs(scores, end, targets, parts, *arguments):
        recorded.extend(float(np.max(row)) for part in parts for row in part)
        return add_predictions(scores, end, targets, parts, *arguments)

    monkeypatch.setattr(PrequentialScores, "add_predictions", record_outputs)
    return recorded


def test_the_last_known_target_equals_a_naive_loop():
    frame, errors = make_timed_series(200, has_classes=False), []
    for row in frame.itertuples():
        known = frame[frame.known < row.t].sort_values("known", kind="stable")
        errors += [abs(known.y.iloc[-1] - row.y)] if len(known) else []
    result = train_table(frame, *TIMES, "objective=regression")
    assert result.metrics["repeat_last_mae"] == pytest.approx(np.mean(errors))
    assert result.trained.learner.example_count == np.sum(frame.known < frame.t.max())


@pytest.mark.parametrize("learner", ["stacking", "caml", "ridge"])
def test_a_constant_lag_equals_the_delay(learner):
    frame = make_series(300, has_classes=True).assign(t=range(300), known=range(4, 304))
    by_time = train_table(frame, *TIMES, f"learner={learner}").metrics
    by_rows = train_table(
        frame, TIMES[0], "dataset.ignore=known", "dataset.delay=4", f"learner={learner}"
    )
    assert by_time == pytest.approx(by_rows.metrics, rel=1e-5)


@pytest.mark.parametrize("has_classes", [True, False])
@pytest.mark.parametrize("row", [150, 333])
def test_no_prediction_depends_on_what_is_known_only_later(outputs, has_classes, row):
    frame, changed = (
        make_timed_series(has_classes=has_classes),
        make_timed_series(has_classes=has_classes),
    )
    is_unknown = frame.known >= frame.t[row]
    changed.loc[is_unknown, "y"] = frame.y[is_unknown].to_numpy()[::-1]
    changed.loc[row + 1 :, ["x0", "shop"]] = 1e9, "east"
    for version in (frame, changed):
        train_table(version, *TIMES, *["objective=regression"] * (not has_classes))
    assert outputs[: row + 1] == outputs[500 : 501 + row] and outputs[:500] != outputs[500:]


def test_one_file_after_another_equals_both_at_once(outputs, monkeypatch):
    frame = make_timed_series()
    frame[["t", "known"]] = frame[["t", "known"]].map(
        lambda hour: pd.Timestamp("2024") + pd.Timedelta(hours=hour)
    )
    train_table(frame, *TIMES)
    monkeypatch.setattr(ordered_stream, "CHUNK_LENGTH", 7)
    train_table(frame[:260], *TIMES, output_directory="run")
    train_from_run(frame[260:])
    assert outputs[:500] == outputs[500:]


def test_late_labels_for_old_rows_are_learned_at_once_and_not_scored():
    frame = make_timed_series()
    is_late = frame.index.isin(range(100, 400, 10))
    first = train_table(frame.assign(y=frame.y.mask(is_late)), *TIMES, output_directory="run")
    with pytest.warns(DataWarning, match="30 rows are from before"):
        second = train_from_run(frame[is_late].assign(known=10_000))
    assert first.trained.learner.example_count < 470 and second.trained.learner.example_count == 500
    assert np.isnan(second.metrics["prequential"])


def test_labels_filled_in_since_do_not_reach_rows_before_their_time(outputs):
    frame = make_timed_series()
    frame.loc[100:299, "known"] = 10_000
    train_table(
        frame[:300].assign(y=frame.y.mask(frame.known == 10_000)), *TIMES, output_directory="run"
    )
    for version in (frame, frame.assign(y=frame.y.mask(frame.known == 10_000, "up"))):
        train_from_run(version)
    assert outputs[100:500] == outputs[500:] and len(outputs) == 900


def test_rows_of_one_time_can_be_predicted_together():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"t": np.arange(1000) // 10, "x": rng.random(1000)})
    frame["y"] = rng.normal(100, 20, 100)[frame.t]
    settings = "objective=regression", "dataset.time=t"
    with pytest.warns(DataWarning, match="set dataset.label_time=t"):
        assert train_table(frame, *settings).metrics["mae"] < 5
    assert train_table(frame, *settings, "dataset.label_time=t").metrics["mae"] > 12


def test_a_run_without_a_label_does_not_predict_and_a_role_can_be_unset():
    frame = make_timed_series(60).assign(known=1000, w=2)
    run = train_table(frame[:30], *TIMES, "dataset.weight=w", output_directory="run").trained
    with pytest.raises(InputError, match="no label has arrived"):
        run.predict(frame)
    later = train_from_run(frame[30:].drop(columns="w"), "dataset.weight=").trained
    later.learn_pending_rows()
    assert later.learner.example_count == len(later.predict(frame)) == 60


@pytest.mark.parametrize(
    ("changes", "overrides", "message"),
    [
        ({"known": -1}, TIMES, "line 2: '-1' in column 'known' .* less than the row's own time"),
        ({"known": None}, TIMES, "line 2: '' in column 'known' is missing"),
        ({"known": "2024-01-01"}, TIMES, "of the same kind"),
        ({}, TIMES[1:], "needs a dataset.time"),
        ({}, (*TIMES, "dataset.delay=2"), "exclude each other"),
        ({}, (*TIMES, "dataset.order=shuffled"), "needs dataset.order=given"),
        ({"known": -1}, ["dataset.weight=known"], "less than 0"),
        ({}, ["dataset.weight=shop"], "must hold numbers"),
        ({}, ["dataset.weight=known", "learner=two_speed"], "takes no dataset.weight"),
    ],
)
def test_bad_label_times_and_weights_are_refused(changes, overrides, message):
    with pytest.raises(InputError, match=message):
        train_table(make_timed_series(50).assign(**changes), *overrides)
