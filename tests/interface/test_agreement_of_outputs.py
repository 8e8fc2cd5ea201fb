"""What a run scores, what it predicts after saving and what it exports are the same."""

import numpy as np
import pandas as pd
import pytest

import caml
from caml.evaluation.predictions import TaskTests

pytestmark = [pytest.mark.slow, pytest.mark.python314]

CLASSIFIERS = ("caml_plus", "ridge", "er batch=3", "class_means", "derpp")
REGRESSORS = ("caml", "ridge", "er batch=3")
TRAINING_COUNT, TEST_COUNT = 90, 150


def draw_data(kind, rng):
    """Noisy examples of three classes, in random sizes and units, with some outliers."""
    y = rng.integers(3, size=TRAINING_COUNT + TEST_COUNT)
    if kind == "images":
        shape = (rng.choice([1, 3]), *rng.integers(5, 9, 2))
        x = rng.normal(rng.normal(90, 12, (3, *shape))[y], 30)
        x[::17] *= 2.5
        return x.clip(0, 255).astype(np.uint8), y
    width = rng.integers(2, 7)
    x = rng.normal(rng.normal(size=(3, width))[y]) * 10.0 ** rng.integers(-3, 4, width)
    x[::17, 0] *= 100
    x[:, -1] += rng.choice([0, 1e9])
    if kind == "tables":
        x[rng.random(x.shape) < 0.1] = np.nan
    return x, y


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["images", "arrays", "tables"])
def test_score_saved_run_and_export_agree(cli, monkeypatch, kind, seed):
    import onnxruntime

    rng, is_regression = np.random.default_rng([seed, len(kind), ord(kind[0])]), seed == 3
    x, y = draw_data(kind, rng)
    y = rng.normal(1000 + 50 * y, 10) if is_regression else y
    learner = rng.choice(REGRESSORS if is_regression else CLASSIFIERS)
    overrides = [*f"learner={learner}".split(), *["objective=regression"] * is_regression]
    train, test = slice(TRAINING_COUNT), slice(TRAINING_COUNT, None)
    if kind == "tables":
        frame = pd.DataFrame(x).add_prefix("column")
        frame.assign(y=y).to_csv("data.csv", index=False)
        data, inputs = ("dataset=table", "dataset.path=data.csv", "dataset.label=y"), frame[test]
        data += ("dataset.order=shuffled",)
    else:
        np.savez("data.npz", x=x[train], y=y[train], x_test=x[test], y_test=y[test])
        data, inputs = ("dataset=arrays", "dataset.path=data.npz"), x[test]
    scored_rows = []
    if kind == "tables":  # its test rows are drawn, so they are recorded
        original = TaskTests.__init__
        monkeypatch.setattr(
            TaskTests,
            "__init__",
            lambda self, tests: (scored_rows.extend(t.rows for t in tests), original(self, tests))[
                1
            ],
        )
    result = caml.run(*data, *overrides, "evaluation.cells=metrics", folder="run")
    if scored_rows:
        test = np.concatenate(scored_rows)
        inputs = frame.iloc[test]

    loaded = caml.load_run("run")
    predictions = np.array(loaded.predict(inputs), float)
    cli.succeed("export", "run=run", "output=model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    (graph_input,) = session.get_inputs()
    raw = x[test].astype("d" if graph_input.type == "tensor(double)" else "f")
    (exported,) = session.run(None, {graph_input.name: raw})
    if is_regression:
        assert np.abs(predictions - y[test]).mean() == pytest.approx(
            result.metrics["mae"], rel=1e-5
        )
        np.testing.assert_allclose(exported, predictions, atol=0.01)
    else:
        assert (
            0.4 < np.mean(predictions == y[test]) == pytest.approx(result.metrics["final_accuracy"])
        )
        np.testing.assert_allclose(exported, loaded.probabilities(inputs), atol=1e-4)
        np.testing.assert_array_equal(
            np.array(loaded.classes, float)[exported.argmax(1)], predictions
        )
