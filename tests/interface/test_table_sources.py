"""Typed tables keep their types, and an irregular text file loses no row."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from parcels import compute_accuracy, make_parcels, train_from_run, train_table, write_csv

import caml
from caml.errors import InputError


def fit_frame(frame, settings=""):
    classifier = caml.Classifier(f"experiment=tables dataset.label=y {settings}")
    return classifier.fit(frame, frame["y"]).run_


def train_parquet(frame, *overrides):
    frame.to_parquet("typed.parquet")
    return train_table("typed.parquet", *overrides).trained


def assert_same_predictions(run, expected_run, frame, expected_frame):
    """Not the probabilities: a command and a classifier calibrate on different rows."""
    np.testing.assert_array_equal(
        run.transform_inputs(frame), expected_run.transform_inputs(expected_frame)
    )
    assert run.predict(frame) == expected_run.predict(expected_frame)


@pytest.mark.parametrize("settings", ["", "dataset.decimal=comma"])
@pytest.mark.parametrize("number_type", [Decimal, float])
def test_typed_numbers_keep_their_values_beside_decimal_commas(number_type, settings):
    plain = make_parcels().assign(size=0.5, weight=lambda f: (f.weight + 0.001).round(3))
    weights = pd.Series([number_type(f"{value:.3f}") for value in plain.weight], dtype=object)
    typed, expected_run = plain.assign(size="0,5", weight=weights), fit_frame(plain)
    assert_same_predictions(train_parquet(typed, *settings.split()), expected_run, typed, plain)
    typed.loc[7, "weight"] = str(plain.weight[7]).replace(".", ",") + "0"
    assert_same_predictions(fit_frame(typed, settings), expected_run, typed, plain)


@pytest.mark.parametrize(
    "convert",
    [lambda days: days, lambda days: days.date, lambda days: days.to_period("D")],
    ids=["timestamps", "dates", "periods"],
)
def test_typed_dates_are_not_parsed_again(convert):
    days = pd.date_range("2024-01-01", periods=400)
    text = make_parcels().assign(day=days.strftime("%Y-%m-%d"))
    typed, setting = text.assign(day=convert(days)), "dataset.date_format=%Y-%d-%m"
    for run in (fit_frame(typed, setting), train_parquet(typed, setting)):
        assert_same_predictions(run, fit_frame(text), typed, text)


def test_dates_and_timestamps_in_one_column_keep_their_times():
    mixed = pd.Series([date(2024, 1, 2), datetime(2024, 1, 3, 18, 30)] * 200, dtype=object)
    text = make_parcels().assign(day=["2024-01-02 00:00", "2024-01-03 18:30"] * 200)
    assert_same_predictions(fit_frame(text.assign(day=mixed)), fit_frame(text), text, text)


PANDAS_VARIANTS = {
    "integer categories": lambda f: f.assign(zip=pd.Categorical(10_000 + f.km % 30)),
    "digit categories": lambda f: f.assign(zip=pd.Categorical((f.km % 30).astype(str))),
    "named index": lambda f: f.set_index(pd.Index(np.arange(400) ** 2, name="order")),
    "unnamed index": lambda f: f.set_index(np.arange(400) ** 2),
    "multi-index": lambda f: f.assign(a=f.index % 3, b=f.index.astype(str)).set_index(["a", "b"]),
    "date index": lambda f: f.set_index(pd.date_range("2024", periods=400, name="day")),
    "quarters": lambda f: f.assign(p=pd.period_range("2020", periods=400, freq="Q")),
    "intervals": lambda f: f.assign(band=pd.arrays.IntervalArray(pd.cut(f.km, 3).tolist())),
    "durations": lambda f: f.assign(d=pd.to_timedelta(f.km.where(f.km > 50), unit="min")),
    "nullable": lambda f: f.assign(n=f.km.where(f.km > 99)).convert_dtypes(),
    "lists": lambda f: f.assign(vector=list(np.c_[f.weight, f.km])),
}


@pytest.mark.parametrize("variant", PANDAS_VARIANTS)
def test_parquet_equals_the_frame_that_wrote_it(variant):
    frame = PANDAS_VARIANTS[variant](make_parcels())
    assert_same_predictions(train_parquet(frame), fit_frame(frame), "typed.parquet", frame)


def test_list_of_numbers_is_that_many_inputs():
    plain = make_parcels().rename(columns={"weight": "a", "km": "b"})
    plain.loc[5, ["a", "b"]] = np.nan
    lists = pd.DataFrame({"vector": plain[["a", "b"]].to_numpy().tolist(), "y": plain.y})
    lists.loc[5, "vector"] = None
    run = train_parquet(lists)
    assert_same_predictions(run, fit_frame(plain), lists, plain)
    assert run.predict(lists[5:6]) == run.predict(lists)[5:6]
    with pytest.raises(InputError, match=r"lists of 3 numbers.*lists of 2"):
        run.predict(pd.DataFrame({"vector": [[1, 2, 3]]}))


def test_parquet_list_column_may_have_spaces_around_its_name():
    frame = PANDAS_VARIANTS["lists"](make_parcels())
    padded = frame.rename(columns={"vector": " vector "})
    assert_same_predictions(train_parquet(padded), fit_frame(frame), "typed.parquet", frame)


@pytest.mark.parametrize("cells", [[[1], [1, 2]], [["a"], ["b"]], [{"a": 1}, {"a": 2}]])
def test_other_nested_column_is_rejected_unless_ignored(cells):
    frame = make_parcels().assign(tags=cells * 200)
    with pytest.raises(InputError, match=r"'tags' holds.*dataset.ignore"):
        train_parquet(frame)
    assert_same_predictions(
        train_parquet(frame, "dataset.ignore=tags"), fit_frame(make_parcels()), frame, frame
    )


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas]
)
def test_polars_and_arrow_frames_equal_pandas(convert):
    frame = make_parcels().assign(day=pd.date_range("2024", periods=400), flag=[True, False] * 200)
    frame = frame.assign(zip=pd.Categorical((frame.km % 9).astype(str)), city=["a", None] * 200)
    assert_same_predictions(fit_frame(convert(frame)), fit_frame(frame), convert(frame), frame)


@pytest.mark.parametrize(
    "values", [["EU", "SA", "NA"], ["EMEA", "APAC", "NA"], ["Low", "High", "None"], ["+", "0", "-"]]
)
def test_missing_marker_is_a_value_among_similar_values(values):
    cells = np.random.default_rng(0).choice([*values, ""], 400)
    frame = pd.DataFrame({"x": cells, "y": np.where(cells == values[-1], "yes", "no")})
    result = train_table(frame)
    assert compute_accuracy(result, frame) == 1
    assert result.trained.predict(frame[frame.x == values[-1]][:1]) == ["yes"]


def test_na_among_region_labels_needs_a_setting():
    frame = make_parcels().assign(y=np.resize(["EU", "SA", "NA"], 400))
    with pytest.raises(InputError, match=r"dataset\.missing=\[\]"):
        train_table(frame)
    assert train_table(frame, "dataset.missing=[]").trained.classes == ["EU", "SA", "NA"]
    with pytest.warns(caml.errors.DataWarning, match="133 of the rows have no label"):
        assert train_table(frame, "dataset.missing=[NA]").trained.classes == ["EU", "SA"]


@pytest.mark.parametrize(
    "form", ["%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H", "%Y%m%dT%H%M%SZ", "%Y%m%d%H%M%S000"]
)
def test_compact_timestamps_equal_iso_timestamps(form):
    times = pd.date_range("2019-03-30 21:00", periods=400, freq="5h")
    iso, compact = (make_parcels().assign(t=t) for t in (times, times.strftime(form)))
    expected_run = train_table(iso, "dataset.time=t").trained
    assert_same_predictions(
        train_table(compact, "dataset.time=t").trained, expected_run, compact, iso
    )
    if form[-1] in "SMH" and "T" not in form:
        numeric = compact.astype({"t": float})
        assert_same_predictions(
            train_parquet(numeric, "dataset.time=t"), expected_run, numeric, iso
        )


def test_digit_dates_with_the_year_last_need_a_format():
    frame = make_parcels().assign(t=pd.date_range("2019-03-30", periods=400).strftime("%d%m%Y"))
    with pytest.raises(InputError, match=r"dataset\.date_format"):
        train_table(frame, "dataset.time=t")


@pytest.mark.parametrize("label", ["y", "slow", "2"])
def test_file_without_a_header_is_rejected_with_advice(label):
    path = write_csv(make_parcels(), header=False)
    with pytest.raises(InputError, match=r"dataset\.header_line=0"):
        train_table(path, f"dataset.label={label}")


def test_header_of_numbers_is_a_header():
    for names in (["2019", "2020", "y"], ["0", "1", "2"]):
        frame = make_parcels().assign(y=np.arange(400) % 3).set_axis(names, axis=1)
        assert train_table(frame, f"dataset.label={names[2]}").trained.learner.example_count == 400


def test_file_without_a_header_is_read_and_remembered():
    frame = make_parcels()[["y", "km", "weight"]]
    path = write_csv(frame, header=False, encoding="utf-8-sig")
    settings = "dataset.header_line=0", "dataset.label=0"
    run = train_table(path, *settings, output_directory="run").trained
    expected = train_table(frame).trained.probabilities(frame)
    later_files = [
        write_csv(frame, "labelled.csv", header=False),
        write_csv(frame.drop(columns="y"), "unlabelled.csv", header=False),
        write_csv(frame.set_axis(range(3), axis=1), "numbered.csv"),
        pd.read_csv("labelled.csv", header=None),
    ]
    for later in later_files:
        np.testing.assert_array_equal(run.probabilities(later), expected)
    later = write_csv(make_parcels(50, seed=1)[frame.columns], "later.csv", header=False)
    assert train_from_run(later).trained.learner.example_count == 450


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("closing_row", [21, 120])
@pytest.mark.parametrize("position", [0, 3])
def test_stray_quotes_lose_no_row(delimiter, closing_row, position):
    frame = make_parcels(200)
    frame.insert(position, "note", "ok")
    frame.loc[20, "note"], frame.loc[closing_row, "note"] = '"big box', 'pipe 12"'
    lines = (delimiter.join(map(str, row)) for row in (frame.columns, *frame.to_numpy()))
    Path("stray.txt").write_text("\n".join(lines) + "\n")
    with pytest.raises(InputError, match=r"line 22: .*quot.*dataset\.multiline=false"):
        train_table("stray.txt")
    assert train_table("stray.txt", "dataset.multiline=false").metrics == train_table(frame).metrics


def test_quoted_prose_may_span_lines():
    notes = ["Hello, world\nand again, twice", "short"] * 50
    frame = pd.DataFrame({"note": notes, "y": ["a", "b"] * 50})
    assert train_table(frame).trained.learner.example_count == 100
    frame["note"] = frame.note.str.replace(", ", ",")
    assert train_table(frame, "dataset.multiline=true").trained.learner.example_count == 100


@pytest.mark.parametrize(
    "notation", ["['-9999']", '["-9999"]', "[ '-9999' , 'n,a' ]", "'-9999'", "[~,-9999]"]
)
def test_quoted_list_items_equal_plain_ones(notation):
    frame = make_parcels()
    frame.loc[::4, "km"] = -9999
    expected = train_table(frame, "dataset.missing=[-9999]").trained
    actual = train_table(frame, f"dataset.missing={notation}").trained
    assert_same_predictions(actual, expected, frame, frame)
    assert actual.config.dataset["missing"] in (
        "-9999",
        ["-9999"],
        ["-9999", "n,a"],
        ["~", "-9999"],
    )


def test_stray_quotes_are_found_where_a_space_follows_each_comma():
    notes = {2: '"big', 5: 'small"'}
    lines = [f"{row}, {notes.get(row, 'ok')}, {'ab'[row % 2]}\n" for row in range(60)]
    Path("stray.csv").write_text("".join(["x, note, y\n", *lines]))
    with pytest.raises(InputError, match="line 4: a quoted cell"):
        train_table("stray.csv")


def test_first_row_of_numbers_is_never_taken_for_a_header():
    Path("first.csv").write_text("7,2,0.5,1\n" + "3,4,1.5,0\n5,6,2.5,1\n" * 9)
    with pytest.raises(InputError, match="looks like a row of data"):
        train_table("first.csv", "dataset.label=2")
    run = train_table("first.csv", "dataset.label=3", "dataset.header_line=0").trained
    Path("later.csv").write_text("0,1,2\n9,1,4\n")
    with pytest.raises(InputError, match="may be a header or a row"):
        run.predict("later.csv")


def test_numbered_columns_keep_their_order():
    inputs = np.random.default_rng(0).normal(size=(40, 12))
    run = caml.Classifier("dataset.missing=[-9]").fit(inputs, np.arange(40) % 2).run_
    assert [column.name for column in run.table.columns] == list(map(str, range(12)))


def test_index_may_be_ignored_or_kept(cli):
    make_parcels().set_index(pd.Index(np.arange(400) ** 2, name="id")).to_parquet("typed.parquet")
    train_table("typed.parquet", "dataset.ignore=id", output_directory="run")
    cli.succeed("predict", "run=run", "inputs=typed.parquet", "keep=id")
    assert pd.read_csv("predictions.csv").id[3] == 9
