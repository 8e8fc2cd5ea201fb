"""`caml.run`, `caml.read_results` and `caml.Classifier`."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from glyphs import SHORT, TINY_META, draw_glyph, write_classes
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, cross_val_score

import caml
from caml.errors import InputError

PLUG_INS = Path(__file__).parents[2] / "examples" / "plugins"
RESNET = ("model=resnet18", "model.width=3", "learner=er_ace", "optimizer=adam", "augment=crops")


@pytest.mark.parametrize(
    "overrides", [("learner=mer", *SHORT), (*RESNET, *SHORT), ("learner=mrcl", *TINY_META)]
)
def test_run_gives_the_commands_result_and_leaves_no_trace(cli, overrides, capsys):
    random_state, threads = torch.get_rng_state(), torch.get_num_threads()
    result = caml.run(*overrides)
    assert not list(Path.cwd().iterdir()) and capsys.readouterr().out == ""
    assert torch.equal(torch.get_rng_state(), random_state) and torch.get_num_threads() == threads
    from_shell = cli.train(*overrides).results
    assert result.metrics == from_shell["metrics"]
    assert result.results["config"] == from_shell["config"]


def test_a_result_predicts_and_its_directory_is_a_run():
    result = caml.run(*SHORT, folder="my runs/é (1)")
    assert result.accuracy.shape == (3, 3) and result.accuracy[-1].mean() == result.metrics["ra"]
    digits = np.random.default_rng(0).integers(256, size=(9, 28, 28), dtype="B")
    again = caml.run("resume=my runs/é (1)")
    assert again.metrics == result.metrics
    assert again.trained.predict(digits) == result.trained.predict(digits)


def test_run_names_bad_and_unused_settings():
    for overrides, message in [
        (["learner=camel"], "choose from"),
        (["bufer=3"], "no such setting"),
        (["experiment=table1"], "is a sweep"),
    ]:
        with pytest.raises(InputError, match=message):
            caml.run(*overrides)
    with pytest.warns(UserWarning, match="buffer=5 has no effect"):
        caml.run("learner=online", "buffer=5", *SHORT)


def test_anytime_accuracy_is_taken_at_the_tasks_ends_or_every_so_many_examples():
    stream = ("dataset.tasks=3", "dataset.samples_per_task=12", "batch=5")
    ends, often = caml.run(*stream), caml.run(*stream, "evaluation.every=8")
    assert ends.metrics["anytime"] == pytest.approx(np.nanmean(ends.accuracy, 1).mean())
    examples, accuracy = zip(*often.results["accuracy_curve"], strict=True)
    assert examples == (8, 16, 24, 32, 36) and often.metrics["anytime"] == np.mean(accuracy)
    assert accuracy[2] == pytest.approx(np.nanmean(ends.accuracy[1]))
    np.testing.assert_equal(often.accuracy, ends.accuracy)


def test_a_plug_in_metric_reaches_every_output(cli):
    result = caml.run("--config-dir", str(PLUG_INS), "metric=worst_task", *SHORT, folder="runs/a")
    assert result.metrics["worst_task"] == result.accuracy[-1].min()
    assert "worst task" in cli.succeed("report", "runs=runs").out
    assert "worst_task_mean" in Path("runs/report/summary.csv").read_text()


def test_read_results_has_a_row_for_every_run(cli):
    sweep = ("-m", "hydra/launcher=basic", "hydra.sweep.dir=sweep", "learner.lr=0.1,1e30", *SHORT)
    cli.call("train", *sweep)
    frame = caml.read_results("sweep").set_index("learner.lr")
    assert frame["state"].to_dict() == {0.1: "finished", 1e30: "failed"}
    assert frame["ra"][0.1] == caml.run(*SHORT).metrics["ra"] and np.isnan(frame["ra"][1e30])
    assert set(frame["learner"]) == {"caml"}


def test_the_classifier_works_in_scikit_learns_tools():
    x, y = load_wine(return_X_y=True)
    folds = KFold(3, shuffle=True, random_state=0)
    assert cross_val_score(caml.Classifier("learner=caml_plus"), x, 5 - y, cv=folds).min() > 0.88
    with pytest.raises(NotFittedError):
        caml.Classifier().predict(x)


def test_the_classifier_takes_classes_as_they_come_and_keeps_their_type():
    rng, y = np.random.default_rng(0), np.array([30, 4, 200]).repeat(40)
    x = 1e3 * (np.eye(3).repeat(40, 0) + rng.normal(0, 0.1, (120, 3)))
    classifier = caml.Classifier().partial_fit(x[20:60], y[20:60])
    assert classifier.classes_.tolist() == [4, 30]
    classifier = pickle.loads(pickle.dumps(classifier)).partial_fit(x[80:], y[80:], classes=[7])
    assert classifier.classes_.tolist() == [4, 7, 30, 200]
    assert classifier.predict(x[::40]).tolist() == [30, 4, 200]
    assert classifier.predict_proba(x[::40]).argmax(1).tolist() == [2, 0, 3]
    classifier.run_.save("saved")
    assert caml.Classifier.from_run("saved").predict(x[::40]).tolist() == [30, 4, 200]


def test_the_classifier_starts_from_image_files_with_batch_norm(tmp_path):
    files = sorted(write_classes(tmp_path, {"a": 0, "b": 1}, range(23)).glob("*/*.png"), key=str)
    files = [files[i] for i in np.random.default_rng(0).permutation(46)]
    settings = "model=resnet18 model.width=4 learner=er learner.batches_per_example=6"
    classifier = caml.Classifier(settings).fit(files, [file.parent.name for file in files])
    assert classifier.run_.learner.example_count == 46
    assert classifier.predict(np.array([draw_glyph(1, 99), draw_glyph(0, 99)])).tolist() == [
        "b",
        "a",
    ]


@pytest.mark.parametrize(
    "settings",
    ["learner=ewc", "learner=la_maml", "learner=er optimizer._target_=torch.optim.Adafactor"],
)
def test_a_frozen_layer_stays_frozen_through_a_new_class_and_a_save(settings):
    x, y = np.random.default_rng(0).normal(size=(60, 4)), np.arange(60) % 2
    classifier = caml.Classifier(settings).fit(x, y)
    before = classifier.run_.learner.model[1].requires_grad_(False).weight.clone()
    classifier.partial_fit(x, y + 1).run_.save("saved")
    model = caml.Classifier.from_run("saved").partial_fit(x, y).run_.learner.model
    assert torch.equal(model[1].weight, before) and model[-1].out_features == 3


def test_replay_follows_a_batch_that_from_run_changes():
    caml.run("learner=mer", *SHORT, folder="first")
    later = caml.run("from_run=first", "dataset=rotated_mnist_sample", "batch=4", *SHORT)
    assert later.trained.learner.replay_batch_size == 20
    assert (later.trained.learner.lr, later.trained.learner.beta) == (0.01, 0.3)


PICTURES = np.array([255 - np.array(draw_glyph(i % 3, i, 16, 0.01)) for i in range(150)])


@pytest.mark.parametrize("first", [PICTURES[:4] // 16, 0 * PICTURES[:1]])
def test_dim_or_blank_first_images_do_no_harm(first):
    y = np.arange(150) % 3
    classifier = caml.Classifier().partial_fit(first, y[: len(first)])
    assert classifier.partial_fit(PICTURES[:100], y[:100]).score(PICTURES[100:], y[100:]) > 0.9
