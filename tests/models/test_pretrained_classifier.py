"""Pretrained networks that go on learning. A file of random weights stands for the hub's."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from commands import Run
from comparing import assert_same
from glyphs import write_classes
from safetensors.torch import load_file, save_file

import caml
from caml.config.overrides import compose_run
from caml.config.resolution import resolve_config
from caml.models.lora import LoRA, add_lora, merge_lora
from caml.storage import checkpoints

VIT, RESNET = "test_vit.r160_in1k", "test_resnet.r160_in1k"


def write_inputs(name):
    torch.manual_seed(0)
    save_file(timm.create_model(name).state_dict(), "weights.safetensors")
    write_classes(Path("data"), dict(zip("abcd", range(4), strict=True)))
    return "dataset=image_folder", "dataset.path=data", "dataset.classes_per_task=2"


def list_model_overrides(name):
    model = f"model=timm:{name}", "model.weights=weights.safetensors", "model.size=32"
    return (*write_inputs(name), *model, "learner=er", "evaluation.cells=metrics")


@pytest.mark.parametrize("name", [VIT, RESNET])
def test_lora_starts_as_the_network_and_merges_into_it(name):
    network, x = timm.create_model(name, num_classes=0).eval(), torch.randn(2, 3, 160, 160)
    keys, initial = network.state_dict().keys(), network(x)
    add_lora(network, 2)
    torch.testing.assert_close(network(x), initial)
    for layer in network.modules():
        if isinstance(layer, LoRA):
            torch.nn.init.normal_(layer.up.weight, std=0.1)
    adapted = network(x)
    merge_lora(network)
    torch.testing.assert_close(network(x), adapted, atol=1e-4, rtol=1e-4)
    assert network.state_dict().keys() == keys and not torch.allclose(adapted, initial)


@pytest.mark.parametrize("tuning", ["head", "lora", "full"])
@pytest.mark.parametrize("name", [VIT, RESNET])
def test_tuning_decides_what_changes_and_a_stored_run_needs_no_weights_file(name, tuning):
    result = caml.run(*list_model_overrides(name), f"model.tuning={tuning}", folder="run")
    state, pretrained = (
        result.trained.learner.model.network.state_dict(),
        load_file("weights.safetensors"),
    )
    kept = {key.replace(".base.", "."): value for key, value in state.items()}
    shared = [key for key in kept.keys() & pretrained.keys() if key != "pos_embed"]
    assert all(torch.equal(kept[key], pretrained[key]) for key in shared) == (tuning != "full")
    assert any(".up." in key and value.any() for key, value in state.items()) == (tuning == "lora")
    Path("weights.safetensors").unlink()
    loaded, files = caml.load_run("run"), sorted(Path("data").glob("*/0.png"))
    expected = result.trained.probabilities(files)
    np.testing.assert_allclose(loaded.probabilities(files), expected, atol=1e-5)
    loaded.observe(files[:2], ["e", "e"])
    assert loaded.probabilities(files).shape == (4, 5)


@pytest.mark.parametrize("part", ["model", "encoder"])
def test_frozen_weights_are_written_once_and_the_run_resumes_exactly(cli, part, monkeypatch):
    encoder = f"encoder=timm:{VIT}", "encoder_weights=weights.safetensors", "encoder_size=32"
    overrides = (*write_inputs(VIT), *encoder, "learner=er")
    overrides = (
        overrides if part == "encoder" else (*list_model_overrides(VIT), "learner.averaging=0.1")
    )
    overrides += ("dataset.classes_per_task=1", "checkpoint_seconds=0")
    expected, names, write_file = cli.train(*overrides), [], checkpoints._write_file
    monkeypatch.setattr(
        checkpoints,
        "_write_file",
        lambda p, content: names.append(p.name) or write_file(p, content),
    )
    cli.refuse(*overrides, "+trainer.limit_train_batches=3", "hydra.run.dir=stopped")
    assert names[0] == "frozen-8.ckpt" and set(names[1:]) == {"last.ckpt"} and len(names) > 3
    frozen, last = sorted(Path("stopped/checkpoints").iterdir())
    assert last.stat().st_size < frozen.stat().st_size
    config = Path("stopped/config.yaml")
    config.write_text(config.read_text().replace("  limit_train_batches: 3\n", ""))
    cli.succeed("train", "resume=stopped")
    assert not frozen.exists()
    assert_same(Run(Path("stopped"), "", "").checkpoint["learner"], expected.checkpoint["learner"])


def test_first_task_adaptation_changes_the_features_and_is_stored():
    encoder = f"encoder=timm:{VIT}", "encoder_weights=weights.safetensors", "encoder_size=32"
    overrides = (*write_inputs(VIT), *encoder, "learner=ridge")
    plain, files = caml.run(*overrides), sorted(Path("data").glob("*/*"))
    adapted, repeated = (caml.run(*overrides, "encoder_epochs=3", folder=name) for name in "ab")
    features = [run.transform_inputs(files) for run in (adapted.trained, caml.load_run("b"))]
    np.testing.assert_allclose(*features, atol=1e-5)
    assert np.abs(features[0] - plain.trained.transform_inputs(files)).max() > 0.01
    assert repeated.results["train_flops"] > 3 * plain.results["train_flops"]


@pytest.mark.slow
def test_sweep_takes_timm_models_beside_others(cli):
    overrides = [o for o in list_model_overrides(VIT) if not o.startswith("model=")]
    cli.succeed("train", "-m", f"model=mlp,timm:{VIT}", *overrides, "hydra.sweep.dir=sweep")
    assert sorted(caml.read_results("sweep").model) == ["mlp", f"timm:{VIT}"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("learner=er", ("adamw", 3e-4)),
        ("model.tuning=full", ("adamw", 1e-5)),
        ("learner=er learner.lr=0.01", ("adamw", 0.01)),
        ("learner=er optimizer=sgd learner.lr=0.01", ("sgd", 0.01)),
        ("experiment=er_cifar", ("sgd", 0.06)),
    ],
)
def test_default_optimizer_and_rate_suit_a_pretrained_network(overrides, expected):
    config = resolve_config(*compose_run([f"model=timm:{VIT}", *overrides.split()]), False)
    assert (config.optimizer.name, config.learner["lr"]) == expected
