from functools import partial

import numpy as np
import pytest
import torch
from comparing import assert_same
from glyphs import SHORT, TINY_META
from torch import nn

import caml
from caml.backends.optimizers import OptimizerOptions
from caml.errors import InputError
from caml.learners import ER, Online


class RecordingSGD(torch.optim.SGD):
    rates = None

    def step(self):
        self.rates.append([group["lr"] for group in self.param_groups])
        super().step()


@pytest.fixture
def rates(monkeypatch):
    monkeypatch.setattr(RecordingSGD, "rates", [])
    return RecordingSGD.rates


def test_schedule_and_groups_set_each_steps_rates(rates):
    groups = [{"match": "bias", "lr_factor": 10}]
    options = OptimizerOptions(RecordingSGD, "linear", 0.25, groups)
    learner = Online(nn.Linear(2, 2), lr=0.8, batch=2, optimizer=options)
    for start, stop in ((0, 3), (3, 8)):
        with learner.expect_examples(8, start):
            learner.observe(np.zeros((stop - start, 2)), [0] * (stop - start))
    expected = np.outer([0.7 / 2, 0.5, 0.3, 0.1], [1, 10])
    np.testing.assert_allclose(rates, expected)


def test_later_run_has_a_schedule_over_its_own_stream(rates):
    np.savez("data.npz", x=np.eye(10), y=np.arange(10) % 2)
    data = ("dataset=arrays", "dataset.path=data.npz")
    optimizer = f"optimizer._target_={__name__}.RecordingSGD", "optimizer.schedule=linear"
    caml.run("learner=online", "learner.lr=0.16", *optimizer, *data, folder="first")
    caml.run("from_run=first", *data)
    np.testing.assert_allclose(np.ravel(rates), np.tile(np.arange(15, 0, -2) / 100, 2))


@pytest.mark.parametrize(("setting", "change"), [("clip_norm", 0.05), ("clip_value", 0.1)])
def test_clipping_by_hand(setting, change):
    """The gradient is four values of magnitude 1 / 2."""
    model = nn.Linear(2, 2, bias=False)
    nn.init.zeros_(model.weight)
    options = OptimizerOptions(torch.optim.SGD, **{setting: 0.1})
    Online(model, lr=1, optimizer=options).observe([1, 1], 0)
    torch.testing.assert_close(model.weight, change * torch.tensor([[1.0, 1], [-1, -1]]))


def test_moments_of_grouped_weights_survive_a_checkpoint():
    def create_learner():
        torch.manual_seed(0)
        groups = [{"match": "weight", "weight_decay": 0.5}]
        return ER(
            nn.Linear(3, 3), optimizer=OptimizerOptions(partial(torch.optim.AdamW), groups=groups)
        )

    whole, resumed = create_learner(), create_learner()
    whole.observe(np.eye(3), range(3))
    resumed.load_state_dict(whole.state_dict())
    for learner in (whole, resumed):
        learner.observe(np.eye(3), range(3))
    assert_same(whole.state_dict(), resumed.state_dict())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("optimizer.groups=[{match:haed}]", *SHORT), "haed is in no weight's name"),
        (("optimizer.groups=[{match:bias,lr:1}]", *SHORT), "lr is not lr_factor"),
        (("optimizer.groups=[{lr_factor:2}]", *SHORT), "needs a valid match"),
        (("optimizer.groups=[{match:bias,lr_factor:-1}]", *SHORT), "lr_factor must be"),
        (("optimizer.groups=[{match:bias,weight_decay:abc}]", *SHORT), "abc.* is not valid"),
        (("optimizer.schedule=step", *SHORT), "optimizer.schedule=step"),
        (("learner=mrcl", "optimizer.clip_norm=1", *TINY_META), "is for stream learners"),
    ],
)
def test_bad_options_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        caml.run(*overrides)


def test_groups_reach_the_network_of_each_task():
    learner = caml.run(
        "learner=independent", "optimizer.groups=[{match:bias,lr_factor:0}]", *SHORT
    ).trained.learner
    assert [
        name for name, weight in learner.named_parameters() if "bias" in name and weight.any()
    ] == []
