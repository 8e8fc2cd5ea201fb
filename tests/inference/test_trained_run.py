"""A stored run, taught and asked from Python and by the predict command."""

import csv
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from glyphs import draw_glyph, write_classes

from caml.inference.trained import load_run

Y = np.arange(200) % 2
X = 4 * np.eye(8)[Y] + np.random.default_rng(0).normal(0, 0.3, (200, 8))


@pytest.fixture(scope="module")
def stored(cli, tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "data.npz"
    np.savez(path, x=X, y=Y)
    return cli.train("dataset=arrays", f"dataset.path={path}", "buffer=1000").path


@pytest.fixture(scope="module")
def reader(cli, tmp_path_factory):
    directory = write_classes(tmp_path_factory.mktemp("letters"), {"a": 0, "b": 1})
    return cli.train(
        "learner=class_means", "dataset=image_folder", f"dataset.path={directory}"
    ).path


LABELS = {
    "floats": Y.astype("f"),
    "tensor": torch.tensor(Y),
    "list of tensors": list(torch.tensor(Y)),
    "column": Y[:, None],
    "bytes": Y.astype("S"),
    "series": pd.Series(Y, index=range(5, 205), dtype=float),
    "frame": pd.DataFrame({"y": Y}),
    "booleans": Y == 1,
}


@pytest.mark.parametrize("form", LABELS)
def test_labels_in_any_form_name_the_known_classes(stored, form):
    run = load_run(stored)
    run.observe(X, LABELS[form])
    assert run.classes == ["0", "1"]
    assert run.predict(X) == list(map(str, Y))


@pytest.mark.parametrize("label", [np.inf, np.nan, None, [0, 1]])
def test_a_label_that_names_no_class_teaches_nothing(stored, label):
    run = load_run(stored)
    with pytest.raises(ValueError, match=r"labels\[1\]"):
        run.observe(X[:2], ["new", label])
    assert (run.classes, run.learner.example_count) == (["0", "1"], 160)


def test_new_classes_are_numbered_as_they_arrive_and_lookalikes_are_named(stored):
    run, order = load_run(stored), np.arange(90) % 3
    x = 4 * np.eye(8)[2 + order]
    with pytest.warns(UserWarning, match="'owl', 'Owl'"):
        run.observe(x, np.array(["owl", "cat", "Owl"])[order])
    assert run.classes[2:] == run.predict(x[:3]) == ["owl", "cat", "Owl"]


def test_a_new_class_leaves_the_callers_random_state_alone(stored):
    run, before = load_run(stored), torch.manual_seed(123).get_state()
    run.observe(X[:1], ["new"])
    assert torch.equal(torch.get_rng_state(), before)


def test_tensors_and_frames_are_inputs(stored):
    run = load_run(stored)
    for inputs in (
        torch.tensor(X).bfloat16(),
        torch.tensor(X, requires_grad=True),
        pd.DataFrame(X),
    ):
        assert run.predict(inputs) == list(map(str, Y))


def test_two_threads_lose_no_example_and_no_class(stored):
    run, interval = load_run(stored), sys.getswitchinterval()

    def learn_examples(thread):
        for step in range(10):
            run.observe(X[:10], [f"{thread} {step}"] * 10)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(learn_examples, "ab"))
    finally:
        sys.setswitchinterval(interval)
    assert (len(run.classes), run.learner.example_count, len(run.learner.buffer)) == (22, 360, 360)


def read_labels(text):
    return {Path(row["file"]).name: row["label"] for row in csv.DictReader(text.splitlines())}


def test_unreadable_images_are_all_named_and_the_rest_are_labelled(cli, reader):
    Path("new").mkdir()
    for number in range(2):
        draw_glyph(number, 50).save(f"new/{number}.png")
    Path("new/empty.png").touch()
    Path("new/half.png").write_bytes(Path("new/0.png").read_bytes()[:80])
    Path("new/link.png").symlink_to("nowhere")
    code, _, err = cli.call("predict", f"run={reader}", "inputs=new")
    assert code and all(f"new/{name}.png" in err for name in ("empty", "half", "link"))
    assert read_labels(Path("predictions.csv").read_text()) == {"0.png": "a", "1.png": "b"}


def test_a_links_target_and_a_pipe_get_the_rows(cli, reader):
    draw_glyph(1, 50).save("b.png")
    Path("link.csv").symlink_to("target.csv")
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        for output in ("link.csv", "link.csv", "pipe"):
            cli.succeed("predict", f"run={reader}", "inputs=b.png", f"output={output}")
        assert (
            read_labels(pipe.read())
            == read_labels(Path("target.csv").read_text())
            == {"b.png": "b"}
        )
