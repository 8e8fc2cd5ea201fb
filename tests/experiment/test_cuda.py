"""Whole runs on a CUDA device: training, resuming, continuing, and loading on a CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from commands import Run
from comparing import assert_same
from glyphs import SHORT, TINY_META, write_classes
from safetensors.torch import save_file

import caml

pytestmark = [pytest.mark.cuda, pytest.mark.slow]

CUDA = "trainer.accelerator=cuda"
CLASSES = {"a": 0, "b": 1, "c": 2}
STREAM_CASES = [
    *(f"learner={name}" for name in ("caml", "caml_plus", "mer", "online", "er_ace", "derpp")),
    *(f"learner={name}" for name in ("ewc", "gem", "la_maml", "two_speed", "class_means", "ridge")),
    "learner=ridge learner.random_features=64",
    "learner=ridge encoder=patches encoder_features=64",
    "learner=er model=resnet18 model.width=16 augment=crops optimizer=adam learner.lr=0.001",
    "experiment=best_cifar model.width=4 model.features=16 learner.least_passes=0",
]


def write_images(name, classes=CLASSES):
    write_classes(Path(name), classes, range(12), wobble=0.005)
    return "dataset=image_folder", f"dataset.path={name}"


def predict_without_cuda(run, files):
    """The probabilities from a process that sees no CUDA device."""
    script = (
        "import caml, sys; print(caml.load_run(sys.argv[1]).probabilities(sys.argv[2:]).tolist())"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", script, run, *files], env=environment)
    return np.array(json.loads(output))


@pytest.mark.parametrize("overrides", STREAM_CASES)
def test_run_continues_on_either_device_and_predicts_equally_after_loading(overrides):
    first = caml.run(*overrides.split(), *write_images("first"), CUDA, folder="run")
    assert first.trained.learner.device.type == "cuda"
    files = sorted(Path("first").glob("*/[01].png"))
    loaded = caml.load_run("run").probabilities(files)
    np.testing.assert_allclose(loaded, first.trained.probabilities(files), atol=0.01)
    data = write_images("second", {"d": 3, "e": 4})
    for device in ("cuda", "cpu"):
        second = caml.run("from_run=run", *data, f"trainer.accelerator={device}")
        assert second.trained.classes == list("abcde")
        assert second.trained.learner.device.type == device
    first.trained.observe(files[:2], ["f", "f"])
    assert first.trained.probabilities(files).shape == (len(files), 4)


def test_run_loads_in_a_process_without_cuda():
    result = caml.run(*STREAM_CASES[-1].split(), *write_images("data"), CUDA, folder="run")
    files = sorted(Path("data").glob("*/0.png"))
    expected = result.trained.probabilities(files)
    np.testing.assert_allclose(predict_without_cuda("run", files), expected, atol=0.01)


def test_pretrained_encoder_gives_the_labels_of_the_cpu():
    name = "test_convnext.r160_in1k"
    torch.manual_seed(0)
    save_file(timm.create_model(name).state_dict(), "weights.safetensors")
    encoder = f"encoder=timm:{name}", "encoder_weights=weights.safetensors", "encoder_size=64"
    overrides = ("learner=ridge", *encoder, *write_images("data"))
    result, files = caml.run(*overrides, CUDA, folder="run"), sorted(Path("data").glob("*/*"))
    expected = caml.run(*overrides).trained.predict(files)
    assert result.trained.predict(files) == caml.load_run("run").predict(files) == expected


@pytest.mark.parametrize("learner", ["stacking", "two_speed", "ridge", "caml"])
def test_table_in_time_order_trains_on_the_device(learner):
    values = np.random.default_rng(0).normal(size=300)
    pd.DataFrame({"x": values, "y": np.digitize(values, [-0.5, 0.5])}).to_csv("t.csv", index=False)
    overrides = "experiment=tables", f"learner={learner}", "dataset.path=t.csv", "dataset.label=y"
    result = caml.run(*overrides, CUDA)
    assert result.trained.learner.device.type == "cuda"
    assert result.metrics == pytest.approx(caml.run(*overrides).metrics, abs=0.03)


@pytest.mark.parametrize(
    "overrides",
    [
        ("learner=caml_plus", *SHORT),
        ("learner=er", "model=resnet18", "optimizer=muon", "augment=crops", *SHORT),
        ("learner=ridge", *SHORT),
        ("learner=mrcl", "learner.head=two_layer", "learner.learn_head=true", *TINY_META),
        ("learner=maml", *TINY_META),
        ("experiment=omniglot_cpu", "learner=pretrain", *TINY_META),
    ],
    ids=lambda overrides: overrides[0],
)
def test_resumed_run_equals_uninterrupted_run(cli, overrides):
    overrides = (*overrides, CUDA, "+trainer.deterministic=true")
    expected = cli.train(*overrides)
    cli.refuse(*overrides, "+trainer.limit_train_batches=2", "hydra.run.dir=stopped")
    config = Path("stopped/config.yaml")
    config.write_text(config.read_text().replace("  limit_train_batches: 2\n", ""))
    cli.succeed("train", "resume=stopped")
    resumed = Run(Path("stopped"), "", "")
    assert_same(resumed.checkpoint["learner"], expected.checkpoint["learner"])
    assert resumed.results["metrics"] == expected.results["metrics"]


def test_checkpoint_holds_only_cpu_tensors(cli):
    run, locations = cli.train("learner=mrcl", *TINY_META, CUDA), set()
    torch.load(
        run.path / "checkpoints" / "last.ckpt",
        map_location=lambda storage, location: locations.add(location) or storage,
        weights_only=True,
    )
    assert locations == {"cpu"}


def test_meta_learned_encoder_serves_a_stream_learner(cli):
    encoder = f"encoder={cli.train('learner=mrcl', *TINY_META, CUDA).path}"
    stream = "dataset=omniglot", "dataset.tasks=2", "dataset.classes_per_task=3"
    overrides = ("learner=class_means", encoder, *stream)
    assert caml.run(*overrides, CUDA).metrics == pytest.approx(
        caml.run(*overrides).metrics, abs=0.1
    )


def test_classifier_trains_on_the_device():
    inputs, labels = np.eye(4).repeat(20, 0), np.arange(4).repeat(20)
    classifier = caml.Classifier(f"learner=er {CUDA}").fit(inputs[:40], labels[:40])
    classifier.partial_fit(inputs, labels)
    assert classifier.run_.learner.device.type == "cuda"
    assert classifier.score(inputs, labels) == 1


def test_sweep_jobs_share_the_device(cli):
    cli.succeed(
        "train", "-m", "seed=0,1", "hydra.launcher.n_jobs=2", *SHORT, CUDA, "hydra.sweep.dir=s"
    )
    assert caml.read_results("s").state.tolist() == ["finished"] * 2
