"""Which of the user's examples a run stores, and where."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from glyphs import write_classes
from parcels import make_parcels, train_from_run, train_table
from safetensors.torch import save_file

import caml
from caml.errors import InputError, StoredRunWarning

X, Y = np.random.default_rng(0).normal(size=(200, 12)), np.arange(200) % 2
SAMPLES = Path("run/checkpoints/samples.ckpt")


def iterate_arrays(value):
    if isinstance(value, dict):
        for item in value.values():
            yield from iterate_arrays(item)
    elif isinstance(value, torch.Tensor):
        yield value.double().numpy()


def count_examples(path, examples):
    arrays = iterate_arrays(torch.load(path, weights_only=True))
    rows = [a for a in arrays if a.ndim == 2 and a.shape[1] == examples.shape[1]]
    distances = np.abs(np.concatenate(rows)[:, None] - examples).max(2)
    return int((distances.min(0) < 0.01).sum())


@pytest.mark.parametrize("learner", ["ridge", "class_means", "online"])
def test_checkpoint_holds_no_example_and_predicts_without_the_samples(learner):
    np.savez("data.npz", x=X, y=Y)
    run = caml.run(
        f"learner={learner}", "dataset=arrays", "dataset.path=data.npz", folder="run"
    ).trained
    assert count_examples(SAMPLES, run.transform_inputs(X)) == 200
    assert count_examples("run/checkpoints/last.ckpt", run.transform_inputs(X)) == 0
    SAMPLES.unlink()
    probabilities, novelty = caml.load_run("run").assess(X)
    np.testing.assert_array_equal(probabilities, run.probabilities(X))
    assert np.isnan(novelty).all()
    np.savez("more.npz", x=X + 1, y=Y)
    assert (
        caml.run(
            "from_run=run", "dataset=arrays", "dataset.path=more.npz"
        ).trained.learner.example_count
        == 320
    )


def test_table_statistics_and_pending_rows_spell_out_no_row():
    frame = pd.DataFrame(X).add_prefix("x").assign(y=Y)
    run = train_table(frame, "learner=ridge", "dataset.delay=9", output_directory="run").trained
    checkpoint = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    assert count_examples("run/checkpoints/last.ckpt", run.transform_inputs(frame)) == 0
    assert np.isin(checkpoint["spec"]["table"]["statistics"], X).sum() <= X.shape[1]  # the medians
    SAMPLES.unlink()
    with pytest.warns(StoredRunWarning, match="9 rows whose labels were pending"):
        train_from_run(frame.assign(x0=frame.x0 + 1))


def test_samples_of_another_run_are_refused():
    train_table(make_parcels(), output_directory="run")
    train_table(make_parcels(seed=1), output_directory="other")
    Path("other/checkpoints/samples.ckpt").replace(SAMPLES)
    with pytest.raises(InputError, match="belongs to another run"):
        caml.load_run("run")


def test_predicting_stores_nothing(cli, monkeypatch):
    def read_cache():
        return {path: path.read_bytes() for path in Path("cache").rglob("*.sqlite")}

    monkeypatch.setenv("CAML_CACHE_DIR", str(Path("cache").absolute()))
    save_file(timm.create_model("test_convnext").state_dict(), "weights.safetensors")
    encoder = "encoder=timm:test_convnext", "encoder_weights=weights.safetensors", "encoder_size=64"
    write_classes(Path("photos"), {"a": 0, "b": 1})
    write_classes(Path("new"), {"a": 0, "b": 1}, range(20, 23))
    run = cli.train("learner=ridge", "dataset=image_folder", "dataset.path=photos", *encoder)
    before = read_cache()
    for command in ("predict", "evaluate"):
        cli.succeed(command, f"run={run.path}", "inputs=new")
    assert before and read_cache() == before
    monkeypatch.setenv("CAML_CACHE_DIR", str(Path("other").absolute()))
    caml.load_run(run.path).novelty(sorted(Path("new").glob("*/*")))
    assert not Path("other").exists()
