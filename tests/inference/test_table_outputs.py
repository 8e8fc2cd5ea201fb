"""What a table's run exports and writes equals what it predicts."""

import json

import numpy as np
import pandas as pd
import pytest
from parcels import train_table, write_csv
from sklearn.metrics import log_loss
from streams import make_series

from caml.inference.export import to_onnx


@pytest.mark.python314
@pytest.mark.parametrize("has_classes", [True, False])
def test_export_takes_categories_and_dates(has_classes):
    import onnxruntime

    frame = make_series(2200, has_classes=has_classes)
    frame["sent"] = pd.date_range("2024", periods=len(frame), freq="7h")
    frame.loc[::9, "x1"], frame.loc[::13, "shop"], frame.loc[::17, "x0"] = np.nan, None, -9999
    objective = "classification" if has_classes else "regression"
    run = train_table(frame[:2000], f"objective={objective}", "dataset.missing=[-9999]").trained
    later = frame[2000:].assign(shop=frame.shop.mask(frame.index % 5 == 0, "east"))
    later = later.assign(shop=later.shop.replace({"west": "WEST"}))
    session = onnxruntime.InferenceSession(to_onnx(run, "test"))
    metadata = session.get_modelmeta().custom_metadata_map
    cells = later.assign(sent=later.sent.map(pd.Timestamp.timestamp), shop=later.shop.fillna(""))
    inputs = {
        "features": cells[json.loads(metadata["columns"])].to_numpy(float),
        "categories": cells[json.loads(metadata["category_columns"])].to_numpy(object),
    }
    np.testing.assert_allclose(session.run(None, inputs)[0], run.assess(later)[0], atol=1e-4)


def test_predict_writes_every_probability_and_evaluate_scores_them(cli):
    frame = make_series(500, has_classes=True)
    run = train_table(frame[:400], output_directory="run").trained
    arguments = "run=run", f"inputs={write_csv(frame[400:], 'new.csv')}"
    for _ in range(2):  # it recognises its own output
        cli.succeed("predict", *arguments, "probabilities=true")
    written = pd.read_csv("predictions.csv")[[f"probability_{name}" for name in run.classes]]
    np.testing.assert_allclose(written, run.probabilities(frame[400:]), atol=1e-6)
    assert "ROC-AUC" in cli.succeed("evaluate", *arguments).out
    expected = log_loss(frame.y[400:] == "up", written.probability_up)
    assert pd.read_json("evaluation.json", typ="series").log_loss == pytest.approx(
        expected, rel=1e-3
    )


def test_predict_writes_intervals_for_the_next_row(cli):
    frame = make_series(501)
    run = train_table(frame[:500], "objective=regression", output_directory="run").trained
    arguments = "run=run", f"inputs={write_csv(frame[500:], 'new.csv')}", "coverage=0.8"
    widths = []
    for as_next in (False, True):
        cli.succeed("predict", *arguments, f"as_next={as_next}")
        bounds = pd.read_csv("predictions.csv")[["lower", "upper"]].to_numpy()
        np.testing.assert_allclose(bounds, run.predict_interval(frame[500:], 0.8, as_next))
        widths.append(np.ptp(bounds))
    assert widths[1] < 0.7 * widths[0]
