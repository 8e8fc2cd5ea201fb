"""Every format gives the run that the CSV file gives."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from parcels import make_parcels, train_table

from caml.errors import InputError


def make_frame():
    frame = make_parcels(120).assign(month=np.repeat([2, 10, 11], 40))
    frame["city"] = np.where(frame.km % 7 == 0, None, np.where(frame.km % 2, "Rome", "Oslo"))
    return frame.assign(km=frame.km.mask(frame.index % 11 == 3))


def write_arff(frame, path):
    kinds = {"y": "{slow,quick}", "city": "{Rome,Oslo}"}
    header = "".join(f"@attribute {name} {kinds.get(name, 'real')}\n" for name in frame)
    rows = frame.to_csv(index=False, header=False, na_rep="?")
    Path(path).write_text(f"% a comment\n@relation parcels\n{header}@data\n{rows}")


def write_workbook(frame, path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"note": ["see the next sheet"]}).to_excel(writer, sheet_name="Notes")
        frame.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
        if path.endswith("xlsx"):
            writer.sheets["Data"]["A1"] = "Parcels of 2024"


WRITERS = {
    "a.xlsx": write_workbook,
    "a.ods": write_workbook,
    "a.arff": write_arff,
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "a.feather": lambda frame, path: frame.to_feather(path),
    "a.csv.xz": lambda frame, path: frame.to_csv(path, index=False),
    "parts": lambda frame, path: frame.to_parquet(path, partition_cols=["month"]),
}


@pytest.mark.parametrize("path", WRITERS)
def test_format_equals_csv(path):
    frame = make_frame()
    WRITERS[path](frame, path)
    actual, expected = train_table(path), train_table(frame)
    assert actual.metrics == pytest.approx(expected.metrics, rel=1e-12)  # summed chunk by chunk
    np.testing.assert_equal(actual.trained.assess(path), expected.trained.assess(frame))


def test_a_workbooks_dates_and_decimals_keep_their_values():
    frame = make_frame().assign(sent=pd.date_range("2024-01-02", periods=120, freq="12h"))
    frame.to_excel("a.xlsx", index=False)
    actual = train_table("a.xlsx", "dataset.decimal=comma", "dataset.time=sent")
    assert actual.metrics == train_table(frame, "dataset.time=sent").metrics


def test_two_sheets_with_the_label_are_refused():
    with pd.ExcelWriter("a.xlsx") as writer:
        for name in ("May", "June"):
            make_frame().to_excel(writer, sheet_name=name, index=False)
    with pytest.raises(InputError, match=r"several sheets .* 'May', 'June'"):
        train_table("a.xlsx")


@pytest.mark.parametrize("path", [path for path in WRITERS if path != "parts"])
def test_a_truncated_file_is_refused(path):
    WRITERS[path](make_frame(), path)
    content = Path(path).read_bytes()
    Path(path).write_bytes(content[: len(content) // 2].rpartition(b",")[0] or content[:200])
    with pytest.raises(InputError, match=path):
        train_table(path)
