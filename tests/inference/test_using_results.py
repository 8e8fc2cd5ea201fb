"""Learning users' data, predicting with the result, and teaching it more."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from glyphs import SHORT, TINY_META, draw_glyph, write_classes
from sklearn.datasets import load_wine

from caml.inference.trained import load_run

OLD, NEW = {"=alpha": 101, "béta, 2": 102, "gamma": 103}, {"delta": 104, "-epsilon": 105}


def write_directory(path):
    return "dataset=image_folder", f"dataset.path={path}"


def compute_accuracy(rows):
    return np.mean([row["label"].lstrip("'") == Path(row["file"]).parent.name for row in rows])


def read_files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("learner", ["caml", "caml_plus", "derpp"])
def test_learn_a_directory_add_classes_and_predict_old_and_new(cli, tmp_path, learner):
    old_data = write_classes(tmp_path / "old", OLD, range(25), wobble=0.01)
    old = cli.train(f"learner={learner}", *write_directory(old_data))
    assert "32×32 images with 1 channel, 3 classes" in old.out
    shutil.rmtree(old_data)
    before = read_files(old.path)
    new_data = write_classes(tmp_path / "new", NEW, range(25), wobble=0.01)
    new = cli.train(f"from_run={old.path}", *write_directory(new_data))
    assert read_files(old.path) == before
    assert new.results["config"]["learner"]["name"] == learner

    unseen = write_classes(tmp_path / "unseen" / "deep", OLD | NEW, range(50, 54), wobble=0.01)
    rows = cli.predictions(new, unseen.parent)
    assert list(rows[0]) == ["file", "label", "confidence", "novelty"] and len(rows) == 20
    assert compute_accuracy(rows) == 1
    assert {row["label"] for row in rows} == {"'=alpha", "béta, 2", "gamma", "delta", "'-epsilon"}
    assert all(0.2 < float(row["confidence"]) <= 1 for row in rows)


@pytest.mark.parametrize("learner", ["ewc", "gem", "la_maml", "class_means", "er"])
def test_every_shared_network_takes_new_classes(cli, tmp_path, learner):
    # One task of mixed classes each time, which even a learner that forgets can learn.
    write_classes(tmp_path / "old" / "all", OLD, range(40), wobble=0.01)
    write_classes(tmp_path / "new" / "all", NEW, range(40), wobble=0.01)
    rate = ["learner.lr=0.05"] * (learner == "ewc")
    old = cli.train(f"learner={learner}", *rate, "buffer=12", *write_directory("old"))
    new = load_run(cli.train(f"from_run={old.path}", *write_directory("new")).path)
    assert (new.classes, new.learner.example_count) == ([*OLD, "-epsilon", "delta"], 160)

    def draw_unseen(classes):
        return np.array([draw_glyph(c, d, wobble=0.01) for c in classes.values() for d in (90, 91)])

    assert new.predict(draw_unseen(NEW)) == np.repeat(list(NEW), 2).tolist()
    among_old = new.probabilities(draw_unseen(OLD))[:, : len(OLD)].argmax(1)
    assert among_old.tolist() == [0, 0, 1, 1, 2, 2]


def make_clusters(name, classes, each):
    y = np.repeat(classes, each)
    np.savez(name, x=4 * np.eye(8)[y] + np.random.default_rng(0).normal(0, 0.3, (len(y), 8)), y=y)
    return "dataset=arrays", f"dataset.path={name}.npz"


@pytest.mark.parametrize(
    ("learner", "averaging"), [("caml_plus", 0.03), ("caml_plus", 0), ("caml", 0.1)]
)
def test_a_few_new_examples_count_after_a_long_run(cli, learner, averaging):
    old = cli.train(f"learner={learner}", *make_clusters("old", range(5), 400))
    new = cli.train(
        f"from_run={old.path}", f"learner.averaging={averaging}", *make_clusters("new", [5, 6], 15)
    )
    assert new.results["metrics"]["ra"] == 1
    labels = [int(row["label"]) for row in cli.predictions(new, "old.npz")]
    assert np.mean(labels == np.repeat(range(5), 400)) > 0.95


def test_from_run_changes_rates_but_not_the_network(cli):
    old = cli.train("learner=mer", "learner.beta=0.2", *SHORT)
    onward = (f"from_run={old.path}", "dataset=rotated_mnist_sample", *SHORT)
    learner = cli.train(*onward, "learner.lr=0.01").results["config"]["learner"]
    assert (learner["name"], learner["beta"], learner["lr"]) == ("mer", 0.2, 0.01)
    for change in ("model.width=50", "learner=er"):
        assert f"{change} differs" in cli.refuse(*onward, change)
    assert "buffer=4 cannot hold" in cli.refuse(*onward, "buffer=4")
    assert "kept none" in cli.refuse(*onward, "learner.distil=0.1")
    assert "needs dataset=" in cli.refuse(onward[0])


def test_a_network_that_saw_other_scaling_does_not_go_on_with_mnist(cli, tmp_path):
    old = cli.train(*write_directory(write_classes(tmp_path / "old", OLD, side=28)))
    assert "unlike MNIST" in cli.refuse(f"from_run={old.path}", "dataset=rotated_mnist_sample")


def test_training_from_inside_the_data_directory(cli, tmp_path):
    write_classes(tmp_path, OLD)
    assert "3 classes" in cli.succeed("train", *write_directory(".")).out


def test_an_encoder_learns_new_characters_from_five_images(cli, tmp_path):
    trained = cli.train("learner=prototypes", *TINY_META, "learner.steps=60", "episode.ways=16")
    drawings = write_classes(tmp_path / "five", OLD | NEW, range(5), side=90)
    taught = cli.train(
        "learner=class_means",
        f"encoder={trained.path}",
        *write_directory(drawings),
        "dataset.test_fraction=0",
    )
    replaying = cli.train("learner=caml", f"encoder={trained.path}", *write_directory(drawings))
    assert "no classes yet" in cli.refuse(f"run={trained.path}", "inputs=five", command="predict")
    shutil.rmtree(trained.path)
    unseen = write_classes(tmp_path / "unseen", OLD | NEW, range(50, 54), side=70)
    assert compute_accuracy(cli.predictions(taught, unseen)) >= 0.9
    assert replaying.results["backend"] == "fused"
    assert compute_accuracy(cli.predictions(replaying, unseen)) > 0.5


def test_default_settings_learn_badly_scaled_features(cli):
    x, y = load_wine(return_X_y=True)
    np.savez("wine.npz", x=x, y=y)
    run = cli.train("dataset=arrays", "dataset.path=wine.npz")
    assert run.results["metrics"]["ra"] > 0.9
    rows = cli.predictions(run, "wine.npz")
    assert np.mean([int(row["label"]) for row in rows] == y) > 0.9
    draw_glyph(0, 0).save("a.png")
    assert "cannot take image files" in cli.refuse(
        f"run={run.path}", "inputs=a.png", command="predict"
    )


@pytest.mark.parametrize("choice", ["model=mlp", "model=cnn", "learner=caml_plus"])
def test_default_settings_learn_dense_colour_images(cli, choice):
    rng, y = np.random.default_rng(0), np.arange(200) % 4
    patterns = rng.uniform(90, 200, (4, 4, 4, 3)).repeat(8, 1).repeat(8, 2)
    np.savez("photos.npz", x=(patterns[y] + rng.normal(0, 25, (200, 32, 32, 3))).clip(0, 255), y=y)
    run = cli.train("dataset=arrays", "dataset.path=photos.npz", choice)
    assert run.results["metrics"]["ra"] > 0.9


def test_representation_learners_take_feature_vectors_and_directories(cli, tmp_path):
    rng, y = np.random.default_rng(0), np.arange(300) % 30
    np.savez("vectors.npz", x=rng.normal(size=(30, 12))[y] + rng.normal(0, 0.1, (300, 12)), y=y)
    drawings = write_classes(
        tmp_path / "glyphs", {f"c{i}": i for i in range(30)}, range(4), wobble=0.01
    )
    for data in (("dataset=arrays", "dataset.path=vectors.npz"), write_directory(drawings)):
        run = cli.train(
            "learner=mrcl",
            *data,
            *TINY_META,
            "learner.steps=60",
            "model.channels=8",
            "model.features=128",
            "episode.ways=12",
            "meta_test.validate_every=99",
        )
        assert "18 training, 6 validation and 6 evaluation classes" in run.out
        assert run.results["metrics"]["online_test"] > 0.7


def test_from_python_a_run_learns_a_new_class_and_is_saved(cli, tmp_path):
    run = load_run(
        cli.train(*write_directory(write_classes(tmp_path / "old", OLD, range(20)))).path
    )
    new = sorted(write_classes(tmp_path / "new", NEW, range(20)).glob("delta/*.png"))
    run.observe(new[:18], ["delta"] * 18)
    run.save("more")
    assert load_run("more").predict([*new[18:], tmp_path / "old/gamma/0.png"]) == [
        "delta",
        "delta",
        "gamma",
    ]
    assert load_run("more").predict(np.array([draw_glyph(102, 0)])) == ["béta, 2"]
