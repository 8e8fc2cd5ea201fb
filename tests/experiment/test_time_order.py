"""Tables and arrays in their given order, through the commands and from Python."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from comparing import assert_same
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import caml
from caml.data import ordered_stream as timed
from caml.errors import DataWarning, InputError
from caml.evaluation.prequential import PrequentialScores
from caml.storage import checkpoints


def make_orders(rows=600, seed=0):
    """Late and heavy parcels go by freight; "drone" and the city "Oslo" turn up only later."""
    rng, later = np.random.default_rng(seed), np.arange(rows) > 0.6 * rows
    frame = pd.DataFrame(
        {
            "id": [f"{row:05}" for row in range(rows)],
            "sent": pd.date_range("2024-01-13", periods=rows, freq="5h"),
            "grams": rng.lognormal(7, 1, rows).round(),
            "city": np.where(
                later, rng.choice(["Oslo", "Rome"], rows), rng.choice(["Rome", "Köln"], rows)
            ),
            "insured": rng.random(rows) < 0.5,
        }
    )
    by_weight = np.where(frame.grams > 1100, "=freight", "post")
    frame["by"] = np.where(frame.city == "Oslo", "drone", by_weight)
    frame.loc[rng.random(rows) < 0.02, "grams"] = np.nan
    return frame


def write_table(frame, name="orders.csv"):
    frame.to_parquet(name) if name.endswith("parquet") else frame.to_csv(name, index=False)
    return "experiment=tables", f"dataset.path={name}", "dataset.label=by", "dataset.ignore=id"


@pytest.fixture
def answers(monkeypatch):
    """Every answer that is scored, in order."""
    given, real = [], PrequentialScores.add_predictions

    def record_answers(scores, end, labels, outputs, guesses, is_scored, is_blind, writer):
        rows = [row.tolist() for part in outputs for row in part]
        given.extend(
            zip(np.where(is_blind, -1, [np.argmax(row) for row in rows]), *guesses.T, strict=True)
        )
        return real(scores, end, labels, outputs, guesses, is_scored, is_blind, writer)

    monkeypatch.setattr(PrequentialScores, "add_predictions", record_answers)
    return given


def test_a_table_is_learned_scored_drawn_and_used(cli):
    run = cli.train(*write_table(make_orders(2500)), "dataset.time=sent")
    assert "'city': category" in run.out and "Order: as given" in run.out
    metrics = run.results["metrics"]
    assert metrics["prequential"] > 0.9 and max(metrics["repeat_last"], metrics["majority"]) < 0.5
    curve = EventAccumulator(str(run.path)).Reload().Scalars("through_time/prequential")
    assert np.mean([point.value for point in curve]) == pytest.approx(metrics["prequential"])
    cli.succeed("report", f"runs={run.path}", "output=report")
    assert Path("report/figures/prequential.png").exists()

    new = make_orders(100, seed=1).rename(columns={"grams": " Grams"}).iloc[:, ::-1]
    new.to_csv("new.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    cli.succeed("predict", f"run={run.path}", "inputs=new.csv", "keep=id", "output=out.csv")
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["id"] for row in rows] == list(new.id) and list(rows[0])[-1] == "novelty"
    labels = [row["label"].removeprefix("'") for row in rows]
    assert "'=freight" in {row["label"] for row in rows} and np.mean(labels == new.by) > 0.9
    assert caml.load_run(run.path).predict(new) == labels
    cli.succeed("evaluate", f"run={run.path}", "inputs=new.csv")
    assert json.loads(Path("evaluation.json").read_text())["accuracy"] == np.mean(labels == new.by)
    new.assign(by=new.by.where(new.index % 2 == 0)).to_csv("gaps.csv", index=False)
    cli.succeed("predict", f"run={run.path}", "inputs=gaps.csv", "dataset.label=by")
    assert len(Path("predictions.csv").read_text().splitlines()) == 1 + len(new)


@pytest.mark.parametrize(("delay", "right"), [(0, [2, 2]), (2, [2, 1]), (9, [0, 0])])
def test_the_two_guesses_by_hand(delay, right):
    np.savez("data.npz", x=np.arange(6.0)[:, None], y=list("aababb"))
    data = ("dataset=arrays", "dataset.path=data.npz", "dataset.order=given")
    result = caml.run(*data, "learner=online", f"dataset.delay={delay}")
    assert [6 * result.metrics[name] for name in ("repeat_last", "majority")] == pytest.approx(
        right
    )
    assert result.trained.learner.example_count == max(0, 6 - delay)


@pytest.mark.parametrize("delay", [0, 7])
@pytest.mark.parametrize("learner", ["stacking", "two_speed", "caml", "ridge"])
def test_changing_later_rows_changes_no_earlier_answer(answers, learner, delay):
    frame, changed = make_orders(200), make_orders(200)
    changed.loc[101:, ["grams", "city", "insured"]] = 1e9, "Lima", True
    # Labels that have not arrived when row 100 is answered, its own among them.
    changed.loc[100 - delay :, "by"] = np.resize(["ship", "bike", "post"], 100 + delay)
    for version in (frame, changed):
        caml.run(*write_table(version), f"learner={learner}", f"dataset.delay={delay}")
    assert answers[:101] == answers[200:301] and answers[101:200] != answers[301:]


@pytest.mark.parametrize("delay", [0, 7])
@pytest.mark.parametrize("learner", ["stacking", "two_speed", "caml_plus"])
def test_yesterday_and_then_today_equals_both_at_once(answers, learner, delay, monkeypatch):
    frame, settings = (
        make_orders(300),
        (f"learner={learner}", f"dataset.delay={delay}", "buffer=90"),
    )
    both = caml.run(*write_table(frame), *settings).trained
    monkeypatch.setattr(timed, "CHUNK_LENGTH", 5)
    cut = int(np.argmax(frame.by == "drone")) + 2  # its first label may still be on its way
    caml.run(*write_table(frame[:cut]), *settings, folder="yesterday")
    today = write_table(frame[cut:].iloc[:, ::-1], "today.parquet")[1]
    both_days = caml.run("from_run=yesterday", "dataset=table", today).trained
    assert answers[:300] == answers[300:]
    if learner != "stacking":  # its pending rows are stored in the parts that they came in
        assert_same(both.learner.state_dict(), both_days.learner.state_dict())
    np.testing.assert_array_equal(both.assess(frame)[0], both_days.assess(frame)[0])
    np.testing.assert_array_equal(both.novelty(frame), both_days.novelty(frame))


@pytest.mark.parametrize("task", ["day", "insured"])
def test_tasks_are_matched_by_name_from_one_file_to_the_next(task):
    frame = make_orders(60).assign(day=np.repeat(["mon", "tue"], 30))
    settings = ("learner=ewc", "learner.strength=1", f"dataset.task={task}")
    both = caml.run(*write_table(frame), *settings).trained
    caml.run(*write_table(frame[:30]), *settings, folder="monday")
    later = caml.run(
        "from_run=monday", "dataset=table", write_table(frame[30:], "tue.csv")[1]
    ).trained
    assert later.tasks == both.tasks == 2
    assert_same(both.learner.state_dict(), later.learner.state_dict())


def test_a_later_run_does_not_score_the_past_and_loses_no_waiting_row(cli):
    data = write_table(make_orders(60))
    first = f"from_run={cli.train(*data, 'dataset.time=sent', 'dataset.delay=9').path}"
    other_rows = write_table(make_orders(60, seed=1), "other.csv")[1]
    with pytest.warns(DataWarning, match="59 rows are from before"):
        late = caml.run(first, "dataset=table", other_rows)
    assert late.results["prequential_curve"][0][1] in (0, 1), "only the last row is scored"
    assert late.trained.learner.example_count == 120 - 9
    shuffled = caml.run(
        first, "dataset=table", data[1], "dataset.order=shuffled", "dataset.test_fraction=0"
    )
    assert shuffled.trained.learner.example_count == 120


def test_rows_of_categories_are_novel_only_if_they_are_new():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: pd.Categorical(rng.choice([10115, 80331], 400)) for name in "ab"})
    run = caml.Classifier("experiment=tables").fit(frame, frame.a == frame.b).run_
    assert {column.kind for column in run.table.columns} == {"category"}
    assert run.novelty(frame).max() == 0 and run.novelty(frame[:1].astype(int) + 1) > 0.95


def test_an_interrupted_run_resumes_exactly(cli, monkeypatch):
    monkeypatch.setattr(timed, "CHUNK_LENGTH", 50)
    settings, real = (
        (*write_table(make_orders()), "dataset.delay=3", "checkpoint_seconds=0"),
        checkpoints.write_checkpoint,
    )

    def write_or_fail(path, checkpoint):
        if checkpoint["position"] > 400:
            raise InputError("the disk is full")
        real(path, checkpoint)

    with monkeypatch.context() as full:
        full.setattr("caml.training.checkpointing.write_checkpoint", write_or_fail)
        cli.refuse(*settings, "hydra.run.dir=stopped")
    resumed, whole = caml.run("resume=stopped"), caml.run(*settings)
    assert_same(resumed.results, whole.results)
    np.testing.assert_array_equal(
        resumed.trained.assess(make_orders())[0], whole.trained.assess(make_orders())[0]
    )


@pytest.mark.parametrize("learner", ["stacking", "two_speed"])
def test_python_learns_a_dataframe_as_the_command_learns_its_file(learner):
    frame = make_orders(300)
    classifier = caml.Classifier(f"experiment=tables dataset.label=by learner={learner}")
    for part in (frame[:1], frame[1:]):
        classifier.partial_fit(part.set_index("id"), part.by)
    from_file = caml.run(*write_table(frame), f"learner={learner}").trained
    if learner == "stacking":  # its pending rows are stored in the parts that they came in
        np.testing.assert_equal(classifier.run_.assess(frame), from_file.assess(frame))
    else:
        assert_same(classifier.run_.learner.state_dict(), from_file.learner.state_dict())
    assert classifier.classes_.tolist() == ["=freight", "drone", "post"]
    with pytest.raises(InputError, match="by name"):
        classifier.predict(np.ones((2, 4)))


def test_class_after_class_a_table_is_test_split_and_remembered():
    result = caml.run(*write_table(make_orders(1500)), "dataset.order=classes")
    assert result.results["tasks"] == ["=freight", "drone", "post"] and result.metrics["ra"] > 0.85


def test_arrays_keep_their_order_and_their_test_part():
    rng, y = np.random.default_rng(0), np.arange(900) // 30 % 3
    for x in (rng.normal(y[:, None], 0.3, (900, 4)), rng.normal(60 * y, 20, (4, 4, 900)).T):
        np.savez("data.npz", x=x[:800], y=y[:800], x_test=x[800:], y_test=y[800:])
        data = ("dataset=arrays", "dataset.path=data.npz", "dataset.order=given")
        metrics = caml.run(*data, "learner=two_speed").metrics
        assert metrics["repeat_last"] == (800 - 27) / 800
        assert metrics["prequential"] > 0.9 and metrics["ra"] > 0.9


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("dataset.label=carrier", "Its columns are 'id'"),
        ("dataset.label=null", "dataset.label is required"),
        ("dataset.label=grams", "continuous"),
        ("dataset.order=shuffled dataset.delay=2", "needs dataset.order=given"),
        ("learner=independent", "a network for each"),
    ],
)
def test_bad_settings_get_one_message(cli, overrides, named):
    assert named in cli.refuse(*write_table(make_orders()), *overrides.split())
