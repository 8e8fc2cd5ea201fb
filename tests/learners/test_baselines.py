"""Joint training, GDumb, MIR, SCR and iCaRL, against naive computations."""

from copy import deepcopy
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from comparing import assert_same
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize

import caml
from caml import learners
from caml.errors import InputError, SettingWarning
from caml.learners.icarl import run_herding
from caml.learners.scr import compute_contrastive_losses
from caml.models import MLP


def make_model():
    torch.manual_seed(0)
    return MLP((4,), 4, width=8, depth=1)


def make_examples(classes, count, seed=0):
    labels = torch.tensor(classes).repeat(count // len(classes))
    noise = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    return 2 * torch.eye(4)[labels] + 0.3 * noise, labels


def apply_sgd_step(model, loss, lr):
    loss.backward()
    torch.optim.SGD(model.parameters(), lr).step()
    model.zero_grad()
    return model


def test_mir_replays_the_entries_that_a_virtual_step_harms_most():
    learner = learners.MIR(make_model(), lr=0.5, replay_batch_size=3, batch=4)
    (old_x, old_y), (x, y) = make_examples([0, 1], 12), make_examples([2], 4)
    learner.observe(old_x, old_y)
    model, virtual = deepcopy(learner.model), deepcopy(learner.model)
    apply_sgd_step(virtual, cross_entropy(virtual(x), y), 0.5)
    before, after = (cross_entropy(m(old_x), old_y, reduction="none") for m in (model, virtual))
    rows = (after - before).argsort(descending=True)[:3]
    loss = cross_entropy(model(torch.cat([x, old_x[rows]])), torch.cat([y, old_y[rows]]))
    learner.observe(x, y)
    expected = apply_sgd_step(model, loss, 0.5)
    torch.testing.assert_close(learner.model.state_dict(), expected.state_dict())


def test_contrastive_loss_equals_its_definition():
    torch.manual_seed(0)
    projections, labels = torch.randn(7, 3), [0, 0, 0, 1, 1, 2, 2]
    similarity = (normalize(projections) @ normalize(projections).T / 0.2).exp()
    expected = [
        np.mean(
            [
                -(row[p] / (row.sum() - row[i])).log()
                for p in range(7)
                if p != i and labels[p] == labels[i]
            ]
        )
        for i, row in enumerate(similarity)
    ]
    actual = compute_contrastive_losses(projections, torch.tensor(labels), 0.2)
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_scr_trains_its_projection_and_predicts_the_nearest_mean_of_its_entries():
    learner, (x, y) = learners.SCR(make_model(), batch=6), make_examples([0, 1, 3], 30)
    initial = deepcopy(learner.auxiliary["projection"][0].weight)
    learner.observe(x, y)
    assert not torch.equal(learner.auxiliary["projection"][0].weight, initial)
    features = normalize(learner.model[:-1](x)).detach()
    means = normalize(torch.stack([features[y == c].mean(0) for c in (0, 1, 3)]))
    logits = learner.compute_outputs(x.numpy())
    np.testing.assert_allclose(logits[:, [0, 1, 3]], 12 * features @ means.T, atol=1e-4)
    assert (logits[:, 2] < -1e20).all()


def test_herding_by_hand():
    """The mean direction is at 34°. 30° is nearest, and of the rest 60° balances it best."""
    angles = torch.tensor([0.0, 30, 60, 85, -4]).deg2rad()
    features = torch.stack([angles.cos(), angles.sin()], 1) * torch.arange(1, 6)[:, None]
    assert run_herding(features, 3).tolist() == [1, 2, 0]


def test_icarl_distils_old_classes_and_replays_herded_exemplars():
    learner = learners.ICaRL(make_model(), buffer=4, batch=6)
    (old_x, old_y), (x, y) = make_examples([0, 1], 12), make_examples([2], 12)
    learner.observe(old_x, old_y, task=0)
    teacher, model = deepcopy(learner.model), deepcopy(learner.model)
    features = teacher[:-1](old_x).detach()
    exemplars = torch.cat([old_x[old_y == c][run_herding(features[old_y == c], 2)] for c in (0, 1)])
    for part in x.split(6):
        inputs = torch.cat([part, exemplars])
        targets = torch.column_stack([teacher(inputs)[:, :2].sigmoid(), torch.arange(10) < 6])
        losses = binary_cross_entropy_with_logits(
            model(inputs)[:, :3], targets.detach(), reduction="none"
        )
        apply_sgd_step(model, losses.sum(1).mean(), 0.1)
    learner.observe(x, y, task=1)
    torch.testing.assert_close(learner.model.state_dict(), model.state_dict())
    learner.observe(*make_examples([3], 6), task=2)
    assert learner.buffer["labels"][: len(learner.buffer)].tolist() == [0, 0, 1, 2, *[3] * 6]


def test_joint_training_forgets_nothing_and_is_scored_only_at_the_end():
    x, y = make_examples([0, 1, 2, 3], 80)
    np.savez("data.npz", x=x, y=y)
    data = ("dataset=arrays", "dataset.path=data.npz")
    result = caml.run("learner=joint", "learner.epochs=40", *data)
    assert result.metrics == {"final_accuracy": 1, "ra": 1}
    assert result.results["train_example_count"] == 40 * 64
    with pytest.raises(InputError, match="trains again for each prediction"):
        caml.run("learner=gdumb", *data, "dataset.order=given")


def test_gdumb_balances_its_buffer_and_starts_from_the_initial_weights():
    learner = learners.GDumb(make_model(), buffer=8, epochs=1, lr=0.2)
    for classes, count in (([0], 40), ([1], 10)):
        learner.observe(*make_examples(classes, count))
        learner.predict(np.zeros(4))
    entries, model = learner.buffer.get_examples(), make_model()
    assert entries.targets.bincount().tolist() == [4, 4]
    # The only step is halfway through the cosine.
    apply_sgd_step(model, cross_entropy(model(entries.inputs), entries.targets), 0.1)
    torch.testing.assert_close(learner.model.state_dict(), model.state_dict())


def test_features_need_a_head_that_can_be_found():
    with pytest.raises(InputError, match="no get_classifier"):
        learners.SCR(nn.Sequential(nn.Linear(4, 3), nn.Tanh()))


def test_icarl_keeps_only_its_exemplars_after_each_call_of_partial_fit():
    classifier = caml.Classifier("learner=icarl buffer=6")
    for classes in ([0, 1], [2]):
        classifier.partial_fit(*make_examples(classes, 40))
    assert classifier.run_.learner.buffer.get_examples().targets.tolist() == [0, 0, 1, 1, 2, 2]


def test_interrupted_retraining_starts_again(monkeypatch):
    (x, y), (whole, interrupted) = (
        make_examples([0, 1], 20),
        [learners.Joint(make_model()) for _ in "ab"],
    )
    for learner in (whole, interrupted):
        learner.observe(x, y)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(interrupted, "check_divergence", Mock(side_effect=KeyboardInterrupt))
        interrupted.predict(x)
    np.testing.assert_equal(
        *(learner.compute_outputs(x.numpy()) for learner in (whole, interrupted))
    )


def test_retraining_ignores_a_stream_schedule_and_is_saved_trained():
    x, y = make_examples([0, 1, 2, 3], 80)
    np.savez("data.npz", x=x, y=y)
    overrides = ("learner=joint", "learner.epochs=3", "dataset=arrays", "dataset.path=data.npz")
    with pytest.warns(SettingWarning, match="optimizer.schedule has had no effect"):
        run = caml.run(*overrides, "optimizer.schedule=cosine").trained
    np.testing.assert_allclose(
        run.probabilities(x), caml.run(*overrides).trained.probabilities(x), atol=1e-4
    )
    run.observe(x[:5], y[:5])
    run.save("saved")
    assert_same(caml.load_run("saved").learner.model.state_dict(), run.learner.model.state_dict())
