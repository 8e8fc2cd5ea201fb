"""What `predict` and `export` write for a table."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from parcels import make_parcels, train_table, write_csv

import caml


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parcels")
    train_table(
        write_csv(make_parcels(), directory / "train.csv"), output_directory=directory / "run"
    )
    return directory / "run"


def test_rows_keep_their_numbers_after_an_empty_row(cli, run):
    Path("new.csv").write_text("weight,km,y\n30,100,slow\n,,\n\n10,100,slow\n,,\n")
    cli.succeed("predict", f"run={run}", "inputs=new.csv")
    predictions = pd.read_csv("predictions.csv")
    assert predictions.file.tolist() == ["new.csv[0]", "new.csv[1]", "new.csv[2]"]
    assert predictions.label.tolist() == caml.load_run(run).predict(pd.read_csv("new.csv")[:3])
    cli.succeed("evaluate", f"run={run}", "inputs=new.csv")
    assert json.loads(Path("evaluation.json").read_text())["mistakes"][0]["input"] == "new.csv[2]"


def test_table_without_rows_gives_only_the_header(cli, run):
    Path("new.csv").write_text("weight,km\n")
    cli.succeed("predict", f"run={run}", "inputs=new.csv")
    assert Path("predictions.csv").read_text().split() == ["file,label,confidence,novelty"]


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_input_is_never_overwritten(cli, run, link):
    write_csv(make_parcels(9))
    cli.succeed("predict", f"run={run}", "inputs=train.csv", "output=a.csv", "keep=[weight,km]")
    content, output = Path("a.csv").read_bytes(), "b.csv" if link else "./a.csv"
    if link:
        link("a.csv", output)
    arguments = f"run={run}", "inputs=[train.csv,a.csv]", f"output={output}"
    assert "also among inputs=" in cli.refuse(*arguments, command="predict")
    assert Path("a.csv").read_bytes() == content


def test_quoted_column_names_are_kept(cli, run):
    write_csv(make_parcels(3).assign(**{"Order Id": [7, 8, 9], "a,b": "x"}))
    cli.succeed("predict", f"run={run}", "inputs=train.csv", "keep=['Order Id',\"a,b\"]")
    assert pd.read_csv("predictions.csv").iloc[2, :2].to_dict() == {"Order Id": 9, "a,b": "x"}


@pytest.mark.slow
@pytest.mark.python314
@pytest.mark.parametrize("learner", ["two_speed", "ridge"])
def test_export_equals_the_run_on_missing_codes_and_extreme_values(cli, learner):
    import onnxruntime

    frame = make_parcels().assign(constant=3.0, empty=np.nan)
    frame.loc[::4, ["weight", "y"]] = -9999, "unknown"
    settings = f"experiment=tables learner={learner} dataset.missing=[-9999,99.9] dataset.label=y"
    run = caml.Classifier(settings).fit(frame, frame.y).run_
    run.save("run")
    cli.succeed("export", "run=run")
    session = onnxruntime.InferenceSession("model.onnx")
    columns = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    extremes = [-9999, 99.9, np.float32(99.9), np.inf, -np.inf, np.nan, 1e308, -1e308, 0, 3, 20]
    inputs = np.random.default_rng(0).choice(extremes, (300, len(columns)))
    (exported,) = session.run(None, {"features": inputs})
    expected = run.probabilities(pd.DataFrame(inputs, columns=columns))
    np.testing.assert_allclose(exported, expected, atol=1e-3)
