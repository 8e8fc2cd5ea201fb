"""What a run does with a user's own learner or model."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from glyphs import SHORT
from pydantic import ValidationError

import caml
from caml.errors import InputError, SettingWarning
from caml.learners import ER

SOURCE = """
import torch
from torch import nn
from caml.learners import ER, ReplayLearner

class Swallowing(ER):
    def __init__(self, model, **settings):
        super().__init__(model)

class Unmasked(ReplayLearner):
    def update_weights(self, backend):
        batch = self.buffer.get_examples(list(self.buffer.incoming_rows))
        backend.apply_gradients(self.compute_loss_gradients(batch), 0.1)
        self.buffer.offer_incoming(self.example_count, self.rng)

class Pretrained(nn.Sequential):
    pretrained_cfg = {"input_size": (3, 8, 8), "mean": (0.5, 0.4, 0.3), "std": (0.2, 0.25, 0.5)}

    def __init__(self, classes):
        super().__init__(nn.Flatten(), nn.Linear(192, classes))
"""


@pytest.fixture
def plug_ins(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "user_parts", raising=False)
    for group, name in (
        ("learner", "Swallowing"),
        ("learner", "Unmasked"),
        ("model", "Pretrained"),
    ):
        Path("parts", group).mkdir(parents=True, exist_ok=True)
        Path("parts", group, f"{name}.yaml").write_text(f"_target_: user_parts.{name}")
    Path("parts/user_parts.py").write_text(SOURCE)
    return "--config-dir=parts"


def list_warned_settings(*overrides):
    with warnings.catch_warnings(record=True, action="always") as caught:
        caml.run(*SHORT, *overrides)
    return {str(w.message).split()[0] for w in caught if w.category is SettingWarning}


def test_settings_that_a_constructor_swallows_are_reported(plug_ins):
    assert list_warned_settings(plug_ins, "learner=Swallowing") == set()
    warned = list_warned_settings(plug_ins, "learner=Swallowing", "buffer=7", "learner.lr=0.5")
    assert warned == {"buffer", "learner.lr"}


def test_inherited_settings_that_no_update_applies_are_reported(plug_ins):
    settings = ("learner.masking=true", "learner.views=2", "augment=mild", "learner.least_passes=9")
    assert list_warned_settings(plug_ins, "learner=Unmasked", *settings, "optimizer=adam") == {
        "masking",
        "views",
        "augment",
        "least_passes",
    }
    assert list_warned_settings("learner=er", *settings, "optimizer=adam") == set()


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 4, 4)])
def test_a_model_gets_the_inputs_that_it_declares(plug_ins, shape):
    x = np.random.default_rng(0).integers(256, size=(40, *shape), dtype=np.uint8)
    np.savez("data.npz", x=x, y=np.arange(40) % 2)
    caml.run(plug_ins, "model=Pretrained", "dataset=arrays", "dataset.path=data.npz", folder="run")
    run, received = caml.load_run("run"), []
    assert run.learner.model.pretrained_cfg["input_size"] == (3, 8, 8)
    run.learner.model.model.register_forward_pre_hook(lambda _, inputs: received.append(inputs[0]))
    run.predict(x[:2])
    resized = torch.nn.functional.interpolate(torch.tensor(x[:2]) / 255, 8, mode="bilinear")
    mean, std = torch.tensor([[0.5, 0.4, 0.3], [0.2, 0.25, 0.5]])[..., None, None]
    torch.testing.assert_close(received[-1], (resized - mean) / std, atol=1e-5, rtol=0)


def test_a_runs_config_is_frozen():
    config = caml.run(*SHORT).trained.config
    with pytest.raises(ValidationError, match="frozen"):
        config.buffer = 1
    with pytest.raises(TypeError):
        config.learner["lr"] = 1


def test_a_hook_under_its_earlier_name_is_refused():
    with pytest.raises(InputError, match="name it get_state"):
        type("Counting", (ER,), {"state": lambda self: {}})
