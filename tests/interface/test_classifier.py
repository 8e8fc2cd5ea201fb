"""`caml.Classifier`: its labels, inputs, settings and threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from glyphs import draw_glyph
from parcels import make_parcels, train_table
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine

import caml
from caml.errors import InputError, SettingWarning

FRAME = make_parcels(200)
LABELS = FRAME.pop("y")
IS_SLOW = (LABELS == "slow").to_numpy()


@pytest.mark.parametrize(
    "values",
    [
        [False, True],
        np.array([False, True]),
        np.array([3, 200], np.uint8),
        [0.0, 1.0],
        [1.5, 2.5],
        np.array([0.1, 0.2], np.float32),
        ["0", "1"],
        ["False", "True"],
        ["007", "e\u0301"],
        [b"a", b"\xff"],
        [1, "cat"],
        [date(2024, 1, 1), date(2024, 1, 2)],
        [Decimal("0.10"), Decimal("0.25")],
        np.array(["2024-01-01", "2024-02-01"], "datetime64[D]"),
    ],
    ids=str,
)
def test_labels_keep_their_type_and_value_after_saving(values):
    labels = (
        values[IS_SLOW.astype(int)]
        if isinstance(values, np.ndarray)
        else [values[i] for i in IS_SLOW.tolist()]
    )
    classifier = caml.Classifier("learner=ridge").partial_fit(FRAME, labels)
    classifier.run_.save("run")
    loaded = caml.Classifier.from_run("run")
    expected = np.asarray(values).tolist() if isinstance(values, np.ndarray) else values
    assert [(type(v), v) for v in loaded.classes_.tolist()] == [(type(v), v) for v in expected]
    assert loaded.predict(FRAME).dtype == classifier.predict(FRAME).dtype
    assert loaded.predict(FRAME).tolist() == classifier.predict(FRAME).tolist()


@pytest.mark.parametrize("values", [[False, True], [0, 1], [1.5, 2.5], ["no", "yes"]])
def test_labels_of_a_csv_get_the_type_that_pandas_gives_them(values):
    frame = FRAME.assign(y=np.array(values)[IS_SLOW.astype(int)])
    classifier = caml.Classifier.from_run(train_table(frame).trained).partial_fit(FRAME, frame.y)
    assert classifier.classes_.tolist() == values and classifier.score(FRAME, frame.y) > 0.9
    assert classifier.classes_.dtype.kind == np.array(values).dtype.kind


def test_digit_strings_of_a_typed_file_stay_strings():
    labels = np.where(IS_SLOW, "1", "2")
    np.savez("data.npz", x=FRAME.to_numpy(), y=labels)
    caml.run("learner=ridge", "dataset=arrays", "dataset.path=data.npz", folder="arrays")
    FRAME.assign(y=labels).to_parquet("data.parquet")
    train_table("data.parquet", output_directory="table")
    for run in ("arrays", "table"):
        assert caml.Classifier.from_run(run).classes_.tolist() == ["1", "2"]


def test_continuous_labels_are_refused_unless_declared():
    with pytest.raises(InputError, match="continuous"):
        caml.Classifier().fit(FRAME, FRAME.weight)
    labels = np.arange(200) % 25 + 0.5
    classifier = caml.Classifier().partial_fit(FRAME, labels, classes=np.unique(labels))
    assert len(classifier.classes_) == 25


@pytest.mark.parametrize("learner", ["ridge", "class_means"])
@pytest.mark.parametrize("load", [load_iris, load_wine])
@pytest.mark.parametrize("batch_size", [1, 7, 40, 1000])
def test_closed_form_learner_treats_a_frame_as_its_array(learner, load, batch_size):
    """Both sets are sorted by class."""
    frame, labels = load(return_X_y=True, as_frame=True)
    predictions = []
    for inputs in (frame, frame.to_numpy()):
        classifier = caml.Classifier(f"learner={learner}")
        for start in range(0, len(labels), batch_size):
            rows = slice(start, start + batch_size)
            classifier.partial_fit(inputs[rows], labels[rows])
        predictions.append(classifier.predict(inputs))
    assert predictions[0].tolist() == predictions[1].tolist()
    assert np.mean(predictions[0] == labels) > 0.75


@pytest.mark.parametrize("learner", ["ridge", "class_means"])
@pytest.mark.parametrize("delay", [0, 5])
def test_closed_form_learner_in_time_order_equals_one_fit_on_standardised_rows(learner, delay):
    frame, labels = load_wine(return_X_y=True, as_frame=True)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.05)
    run = train_table(
        frame.assign(y=labels), f"learner={learner}", f"dataset.delay={delay}"
    ).trained
    inputs, count = run.transform_inputs(frame), len(labels) - delay
    expected = type(run.learner)(inputs.shape[1:], 3)
    expected.observe(inputs[:count], labels[:count])
    assert np.mean(run.learner.predict(inputs) == expected.predict(inputs)) > 0.99


def test_time_column_orders_the_rows():
    frame = FRAME.assign(t=pd.date_range("2024", periods=200, freq="7h"))
    order = np.random.default_rng(0).permutation(200)
    classifier = caml.Classifier("learner=two_speed dataset.time=t").fit(
        frame.iloc[order], LABELS[order]
    )
    run = train_table(frame.assign(y=LABELS), "dataset.time=t", "learner=two_speed").trained
    np.testing.assert_array_equal(
        classifier.run_.transform_inputs(frame), run.transform_inputs(frame)
    )
    assert torch.equal(classifier.run_.learner.model[1].weight, run.learner.model[1].weight)
    assert classifier.run_.predict(frame) == run.predict(frame)


def test_task_column_gives_the_commands_tasks():
    frame, settings = (
        FRAME.assign(day=np.repeat(["mon", "tue"], 100)),
        "learner=ewc dataset.task=day",
    )
    classifier = caml.Classifier(settings).fit(frame, LABELS)
    assert classifier.run_.tasks == 2 and classifier.run_.learner.fisher[0].any()


@pytest.mark.parametrize(
    ("setting", "cells", "values"),
    [
        ("date_format=%d/%m/%Y", ["01/02/2024", "03/04/2024"], ["2024-02-01", "2024-04-03"]),
        ("decimal=comma", ["1.234", "2.500"], [1234, 2500]),
        ("missing=[-1]", [-1, 5], [None, 5]),
    ],
)
def test_reading_settings_apply_in_fit_and_in_predict(setting, cells, values):
    frame, clean = FRAME.assign(x=cells * 100), FRAME.assign(x=values * 100)
    actual = caml.Classifier(f"dataset.{setting}").fit(frame, LABELS).predict_proba(frame)
    np.testing.assert_array_equal(actual, caml.Classifier().fit(clean, LABELS).predict_proba(clean))


def test_table_settings_apply_to_an_array():
    inputs, clean = FRAME.to_numpy(copy=True), FRAME.to_numpy(copy=True)
    inputs[::3, 1], clean[::3, 1] = -1, np.nan
    actual = caml.Classifier("experiment=tables dataset.missing=[-1]").fit(inputs, LABELS)
    expected = caml.Classifier("experiment=tables").fit(clean, LABELS)
    np.testing.assert_array_equal(actual.predict_proba(inputs), expected.predict_proba(clean))


@pytest.mark.parametrize(
    "setting", ["dataset.delay=3", "dataset.label_noise=0.1", "evaluation.every=5"]
)
def test_setting_without_effect_is_named(setting):
    with pytest.warns(SettingWarning, match=f"{setting} has no effect"):
        caml.Classifier(f"learner=two_speed {setting}").fit(FRAME, LABELS)


def test_set_params_takes_effect_in_partial_fit_or_is_refused():
    classifier = caml.Classifier("learner=er learner.lr=0.5").fit(FRAME, LABELS)
    classifier.set_params(overrides="learner=er buffer=300").partial_fit(FRAME, LABELS)
    learner = classifier.run_.learner
    assert (learner.lr, learner.buffer.size, learner.example_count) == (0.1, 300, 400)
    for overrides, message in [
        ("learner=ridge", "learner=ridge"),
        ("learner=er buffer=5", "buffer"),
    ]:
        with pytest.raises(InputError, match=message):
            classifier.set_params(overrides=overrides).partial_fit(FRAME, LABELS)
    assert classifier.run_.config.buffer == 300
    assert (
        classifier.set_params(overrides="learner=ridge").fit(FRAME, LABELS).run_.config.learner.name
        == "ridge"
    )


def test_clone_of_a_loaded_classifier_has_the_runs_settings():
    frame = FRAME.assign(y=LABELS, id=range(200), zip=FRAME.km % 5)
    settings = "learner=er", "learner.lr=0.03", "model.width=17", "seed=4", "dataset.ignore=id"
    expected = train_table(frame, *settings, "dataset.categories=zip", output_directory="run")
    loaded = caml.Classifier.from_run("run")
    refitted = clone(loaded).fit(frame, LABELS).run_
    assert torch.equal(refitted.learner.model[1].weight, expected.trained.learner.model[1].weight)
    loaded.set_params(overrides="learner.lr=0.2").partial_fit(frame, LABELS)
    for learner in (loaded.run_.learner, clone(loaded).fit(frame, LABELS).run_.learner):
        assert (type(learner).__name__, learner.lr) == ("ER", 0.2)
    assert (
        clone(loaded).set_params(overrides="learner=ridge").fit(frame, LABELS).score(frame, LABELS)
        > 0.9
    )


def test_clone_keeps_the_encoder():
    images, labels = np.array([draw_glyph(i % 2, i) for i in range(20)]), np.arange(20) % 2
    caml.Classifier("learner=ridge encoder=patches encoder_features=16").fit(
        images, labels
    ).run_.save("first")
    np.savez("more.npz", x=images[:, ::-1], y=labels)
    run = caml.run("from_run=first", "dataset=arrays", "dataset.path=more.npz").trained
    assert clone(caml.Classifier.from_run(run)).fit(images, labels).run_.spec.shape == (16,)


def test_failed_fit_keeps_the_trained_model():
    classifier = caml.Classifier().fit(FRAME, LABELS)
    expected = classifier.predict_proba(FRAME)
    with pytest.raises(InputError, match="200 examples but 5 labels"):
        classifier.fit(FRAME, LABELS[:5])
    np.testing.assert_array_equal(classifier.predict_proba(FRAME), expected)


def test_threads_lose_no_example_and_get_no_wrong_label():
    inputs = np.eye(8).repeat(25, 0) + np.random.default_rng(0).normal(0, 0.05, (200, 8))
    classifier, barrier = caml.Classifier("learner=class_means"), threading.Barrier(8)

    def train_and_predict(index):
        rows, label = inputs[25 * index : 25 * index + 25], 100 - index
        barrier.wait()
        classifier.partial_fit(rows, [label] * 25)
        return all((classifier.predict(rows) == label).all() for _ in range(10))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(train_and_predict, range(8)))
    assert classifier.run_.learner.example_count == 200


def test_classifiers_in_threads_equal_those_in_series():
    def fit(seed):
        return (
            caml.Classifier(f"learner=er seed={seed}")
            .fit(FRAME[:40], LABELS[:40])
            .predict_proba(FRAME)
        )

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(fit, range(4))), list(map(fit, range(4))))


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("learner", ["two_speed", "caml", "ridge"])
def test_memory_mapped_classifier_predicts_and_learns(learner, mode):
    original = caml.Classifier(f"learner={learner}").fit(FRAME[:99], LABELS[:99])
    joblib.dump(original, "model.joblib")
    content, loaded = Path("model.joblib").read_bytes(), joblib.load("model.joblib", mmap_mode=mode)
    answers = [
        c.partial_fit(FRAME[99:], LABELS[99:]).predict_proba(FRAME) for c in (loaded, original)
    ]
    np.testing.assert_array_equal(*answers)
    assert Path("model.joblib").read_bytes() == content


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.coo_array])
@pytest.mark.parametrize("row_count", [10, 200])
def test_sparse_matrix_equals_its_array(convert, row_count):
    dense, labels = FRAME.to_numpy()[:row_count], LABELS[:row_count]
    actual = caml.Classifier().fit(convert(dense), labels).predict_proba(convert(dense))
    np.testing.assert_array_equal(actual, caml.Classifier().fit(dense, labels).predict_proba(dense))


def test_huge_sparse_matrix_is_refused():
    with pytest.raises(InputError, match="limit is 8 GiB"):
        caml.Classifier().fit(sparse.csr_array((200, 10**8)), LABELS)


@pytest.mark.parametrize(
    "inputs", [FRAME, FRAME.to_numpy(), np.arange(200 * 16.0).reshape(200, 4, 4)]
)
def test_empty_batch_changes_nothing(inputs):
    classifier = caml.Classifier().partial_fit(inputs[:0], LABELS[:0]).partial_fit(inputs, LABELS)
    for empty in (inputs[:0], []):
        assert classifier.partial_fit(empty, []).run_.learner.example_count == 200
        assert classifier.predict(empty).shape == classifier.run_.novelty(empty).shape == (0,)
        assert classifier.predict_proba(empty).shape == (0, 2)


def test_enumerations_and_large_integers_are_predicted_as_given():
    colours = Enum("Colour", {"RED": "red", "BLUE": "blue"}, type=str)
    for values in (list(colours), [2**63 + 1, -1], list(np.array([1, 2], "m8[ns]"))):
        labels = [values[index] for index in IS_SLOW.tolist()]
        predictions = caml.Classifier("learner=ridge").fit(FRAME, labels).predict(FRAME)
        assert set(predictions) == set(values)
