"""A later file that formats its values differently gives the same result, or an error."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from parcels import compute_accuracy, make_parcels, train_from_run, train_table, write_csv

import caml
from caml.errors import InputError

VALUES = np.random.default_rng(0).integers(1, 100, 400)
LABELS = np.where(VALUES > 50, "high", "low")


def format_amounts(format_value):
    return pd.DataFrame({"x": map(format_value, VALUES), "y": LABELS})


def format_categories(low, high):
    return format_amounts(lambda value: high if value > 50 else low)


@pytest.mark.parametrize(
    ("training", "later"),
    [
        (("no", "yes"), ("No", "YES")),
        (("no", "yes"), ("False", "True")),
        (("N", "Y"), ("0", "1")),
        (("m", "f"), ("M", "F")),
        (("New York", "Oslo"), ("new_york", "oslo")),
        (("01234", "00077"), ("1234", "77.0")),
        (("1234", "77"), ("01234", "00077")),
        (("New York", "São Paulo"), ("new\xa0york", "SÃO  PAULO")),
    ],
)
def test_category_matches_its_variants(training, later):
    first = format_categories(*training)
    run = train_table(first, "dataset.categories=x", output_directory="run").trained
    expected = run.probabilities(first)
    np.testing.assert_array_equal(run.probabilities(format_categories(*later)), expected)
    assert train_from_run(format_categories(*later)[::-1]).metrics["prequential"] > 0.99


def test_hashed_category_matches_its_variants():
    frame = pd.DataFrame({"x": [f"city {i % 100}" for i in range(400)], "y": LABELS})
    run = train_table(frame).trained
    later = frame.assign(x=frame.x.str.upper())
    np.testing.assert_array_equal(run.probabilities(later), run.probabilities(frame))


def test_mixed_case_within_one_file_equals_the_clean_file():
    clean = format_categories("no", "yes")
    mixed = clean.apply(lambda column: column.where(column.index % 3 < 2, column.str.title()))
    assert train_table(mixed).metrics == train_table(clean).metrics


@pytest.mark.parametrize("codes", [("aa", "Aa"), ("a", "A"), ("01", "001"), ("mW", "MW")])
def test_code_variants_within_one_file_stay_distinct(codes):
    frame = format_categories(*codes)
    assert compute_accuracy(train_table(frame, "dataset.categories=x"), frame) == 1


def test_label_matches_its_uppercase_variant(cli):
    train_table(make_parcels(), output_directory="run")
    later = make_parcels(seed=1).assign(y=lambda frame: frame.y.str.upper())
    assert sorted(train_from_run(later).trained.classes) == ["quick", "slow"]
    cli.succeed("evaluate", "run=run", "inputs=later.csv")
    assert json.loads(Path("evaluation.json").read_text())["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("training", "later"),
    [("{} kg", "{}kg"), ("{}kg", "{} KG"), ("{} kg", "{}"), ("{}", "{} kg"), ("${}", "{} USD")],
)
def test_same_unit_in_another_notation_gives_the_same_predictions(training, later):
    first = format_amounts(training.format)
    run = train_table(first).trained
    probabilities = run.probabilities(format_amounts(later.format))
    np.testing.assert_array_equal(probabilities, run.probabilities(first))


@pytest.mark.parametrize(
    ("training", "later"),
    [
        ("{} kg", "{}000 g"),
        ("{}kg", "{}lb"),
        ("${}", "€{}"),
        ("{} °C", "{} °F"),
        ("{} mW", "{} MW"),
        ("{} m²", "{} ft²"),
        ("{} sq ft", "{} sq m"),
        ("{}Hz", "{}kHz"),
        ("CHF {}", "EUR {}"),
        ("{}", "{}000 g"),
        ("{}%", "{}"),
        ("{}", "{}%"),
    ],
)
def test_different_unit_is_rejected(cli, training, later):
    result = train_table(format_amounts(training.format), output_directory="run")
    frame = format_amounts(later.format)
    for use in (result.trained.predict, train_from_run):
        with pytest.raises(InputError, match=r"'x'.*unit"):
            use(frame)
    assert "unit" in cli.refuse("run=run", "inputs=later.csv", command="predict")


def test_percentages_match_their_fractions():
    run = train_table(format_amounts("{}%".format)).trained
    assert np.mean(run.predict(format_amounts(lambda value: value / 100)) == LABELS) > 0.9


def test_mixed_units_within_one_file_are_rejected():
    frame = format_amounts(lambda value: f"{value} kg" if value % 2 else f"{value}000 g")
    with pytest.raises(InputError, match=r"line \d+.*unit"):
        train_table(frame)


def test_boolean_words_match_trained_zeros_and_ones():
    run = train_table(format_categories(0, 1)).trained
    for later in (format_categories("no", "yes"), format_categories(False, True)):
        assert np.mean(run.predict(later) == LABELS) == 1


def test_label_declared_as_category_is_remembered():
    frame = make_parcels().assign(y=np.arange(400) % 25 + 0.5, depot=["north", "south"] * 200)
    train_table(frame, "dataset.categories=y", output_directory="run")
    train_from_run(frame.assign(km=frame.km + 1), output_directory="second")
    third = train_from_run(frame.assign(km=frame.km + 2), "dataset.categories=depot", run="second")
    assert len(third.trained.classes) == 25


def test_custom_date_format_is_remembered():
    days = pd.date_range("2024-01-01", periods=400, freq="h").strftime("%d%m%Y%H")
    frame = make_parcels().assign(t=days)
    settings = "dataset.time=t", "dataset.date_format=%d%m%Y%H"
    expected = train_table(frame, *settings).trained.probabilities(frame)
    train_table(frame[:200], *settings, output_directory="run")
    actual = train_from_run(frame[200:]).trained.probabilities(frame)
    np.testing.assert_array_equal(actual, expected)


LATE_VALUES = {
    "category": lambda is_high: np.where(is_high, "spring", "autumn"),
    "boolean": lambda is_high: is_high,
    "number": lambda is_high: is_high + 0.5,
    "time": lambda is_high: np.where(is_high, "18:00", "06:00"),
}


@pytest.mark.parametrize("kind", LATE_VALUES)
@pytest.mark.parametrize("learner", ["two_speed", "caml_plus", "ridge", "class_means", "ewc"])
def test_empty_column_gets_its_kind_from_its_first_value(kind, learner):
    frame = pd.DataFrame({"constant": 1.0, "x": LATE_VALUES[kind](VALUES > 50)})
    settings = f"experiment=tables learner={learner}" + " learner.lr=0.1" * (learner == "ewc")
    classifier = caml.Classifier(settings).partial_fit(frame[:1].assign(x=None), LABELS[:1])
    assert len(classifier.predict(frame)) == len(frame)
    classifier.partial_fit(frame[1:], LABELS[1:]).run_.save("run")
    assert caml.Classifier.from_run("run").score(frame, LABELS) > 0.95


@pytest.mark.parametrize("setting", ["dataset.delay=5", "dataset.order=shuffled"])
def test_column_that_was_empty_in_the_first_file_is_learned_from_the_next(setting):
    frame = format_categories("autumn", "spring").assign(noise=np.arange(400) * 37 % 101 / 7)
    train_table(frame[:40].assign(x=None), setting, output_directory="run")
    train_from_run(frame[40:], setting, output_directory="second")
    assert np.mean(caml.load_run("second").predict(write_csv(frame)) == LABELS) > 0.95


def test_codes_stay_distinct_when_they_arrive_one_at_a_time():
    frame, labels = pd.DataFrame({"g": ["AA", "Aa", "aa"] * 30}), np.arange(90) % 3
    classifier = caml.Classifier("experiment=tables")
    for row in range(3):
        classifier.partial_fit(frame[row : row + 1], labels[row : row + 1])
    assert classifier.partial_fit(frame, labels).score(frame, labels) == 1


@pytest.mark.parametrize("suffixes", [(" AM", " PM"), (" Elm", " Oak"), ("S", "L"), ("G", "G")])
def test_codes_that_start_with_a_number_are_categories(suffixes):
    frame = format_amounts(lambda value: f"{value % 12 + 1}{suffixes[int(value > 50)]}")
    assert [column.kind for column in train_table(frame).trained.table.columns] == ["category"]


@pytest.mark.parametrize("settings", [[], ["dataset.missing=[-9999]"]])
def test_column_of_mostly_new_categories_emits_a_warning(settings):
    run = train_table(format_categories("Zürich", "Genève"), *settings).trained
    with pytest.warns(caml.errors.DataWarning, match=r"column 'x'.* new categories"):
        run.predict(format_categories("ZRH", "GVA"))


def test_empty_column_may_turn_out_to_hold_lists():
    frame = pd.DataFrame({"constant": 1.0, "x": np.c_[VALUES, VALUES % 7].tolist()})
    classifier = caml.Classifier("experiment=tables")
    for rows in (frame[:1].assign(x=None), frame[1:200], frame[200:]):
        classifier.partial_fit(rows, LABELS[rows.index])
    assert classifier.score(frame, LABELS) > 0.9
    assert len(classifier.predict(frame[:1].assign(x=None))) == 1
