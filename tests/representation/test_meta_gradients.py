"""The representation learners' objectives, in float64."""

import copy

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from torch import nn
from torch.nn.functional import cross_entropy
from torch.overrides import TorchFunctionMode

from caml import representation as learners
from caml.data import Omniglot
from caml.data.episodes import Episode, Episodes
from caml.learners import CAML
from caml.models import heads
from caml.models.encoders import encode_inputs
from caml.models.heads import Head
from caml.representation import meta_learners
from caml.representation.dual import BLOCK_SIZE, run_online_sgd
from caml.representation.meta_test import EncodedPool, MetaTest, Trial


@pytest.fixture(autouse=True)
def narrow_hidden_layer(monkeypatch):
    monkeypatch.setattr(heads, "HIDDEN_UNITS", 7)


def make_episode(ways=3, shots=2, others=1):
    support_classes = torch.arange(ways)
    labels = torch.cat(
        [support_classes.repeat_interleave(shots), support_classes, ways + torch.arange(others)]
    )
    inputs = torch.randn(len(labels), 4, generator=torch.Generator().manual_seed(1)).double()
    return Episode(inputs, labels, torch.arange(ways + others).flip(0), ways * shots, ways)


def make_learner(kind, **settings):
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh()).double()
    return kind(encoder, input_shape=(4,), classes=5, inner_lr=0.3, **settings)


def compute_loss(learner, batch):
    torch.manual_seed(5)  # the same fresh head each time
    return learner.compute_meta_loss(batch)


@pytest.mark.parametrize("head", ["linear", "two_layer"])
@pytest.mark.parametrize("kind", [learners.MAML, learners.MRCL, learners.MRCLInitialisation])
def test_meta_gradients_match_finite_differences(kind, head):
    learner, batch = make_learner(kind, head=head), make_episode()
    parameters = list(learner.parameters())
    gradients = torch.autograd.grad(compute_loss(learner, batch), parameters)
    assert max(gradient.abs().max() for gradient in gradients) > 1e-3
    for parameter, gradient in zip(parameters, gradients, strict=True):
        values = parameter.data.view(-1)
        for i, exact in enumerate(gradient.flatten()):
            values[i] += 1e-6
            above = compute_loss(learner, batch).item()
            values[i] -= 2e-6
            below = compute_loss(learner, batch).item()
            values[i] += 1e-6
            assert exact.item() == pytest.approx((above - below) / 2e-6, abs=1e-7)


def apply_naive_step(tensors, x, y, lr):
    gradient = torch.autograd.grad(
        cross_entropy(Head.from_tensors(tensors)(x), y), tensors, create_graph=True
    )
    return [tensor - lr * gradient for tensor, gradient in zip(tensors, gradient, strict=True)]


def run_naive_mrcl(learner, batch, cut):
    """Algorithm 4 on explicit weights; a cut after the last step makes it Algorithm 2."""
    features, labels = learner.encoder(batch.inputs), batch.classes[batch.labels]
    tensors, total, support = list(learner.head), 0, batch.support
    query_only_classes = set(labels.tolist()) - set(labels[:support].tolist())
    for j in range(support):
        tensors = apply_naive_step(tensors, features[j], labels[j], learner.inner_lr)
        if (j + 1) % cut == 0 or j + 1 == support:
            known = set(labels[: j + 1].tolist()) | query_only_classes
            rows = [row for row in range(support, len(labels)) if int(labels[row]) in known]
            total = total + cross_entropy(Head.from_tensors(tensors)(features[rows]), labels[rows])
            tensors = [tensor.detach().requires_grad_() for tensor in tensors]
    return total


@pytest.mark.parametrize("head", ["linear", "two_layer"])
@pytest.mark.parametrize(
    ("shots", "truncation"), [(2, None), (3, 2), (5, 5), (BLOCK_SIZE // 2, None)]
)
@pytest.mark.parametrize("compiled_devices", [("cpu",), ()])
def test_the_dual_form_matches_explicit_weights(
    head, shots, truncation, compiled_devices, monkeypatch
):
    monkeypatch.setattr("caml.representation.dual.COMPILED_LOOP_DEVICES", compiled_devices)
    learner = make_learner(learners.MRCL, head=head, learn_head=True, truncation=truncation)
    batch = make_episode(shots=shots)
    dual = compute_loss(learner, batch)
    naive = run_naive_mrcl(learner, batch, truncation or batch.support)
    torch.testing.assert_close(dual, naive)
    parameters = list(learner.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(loss, parameters) for loss in (dual, naive)))


def test_the_authors_mrcl_equals_their_loop_over_two_passes(monkeypatch):
    """Steps 1 to 5 of their code, with rows and heads "redrawn" as constants."""

    def create_rows(rows, fan_in, like=None, rng=None):
        return torch.arange(rows * fan_in).view(rows, fan_in).sin()

    for module in (heads, meta_learners):
        monkeypatch.setattr(module, "sample_kaiming_rows", create_rows)
    pool = Omniglot(size=2, symmetries=1).class_split().train.select_classes(np.arange(3))
    episodes = Episodes(pool, 5, ways=1, shots=2, queries=2, others=3, jitter=0, in_passes=True)
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(4, 5), nn.Tanh())
    settings = {"learn_head": True, "first_order": True, "persistent_head": True, "lr": 0.01}
    learner = learners.MRCL(
        encoder,
        inner_lr=0.3,
        input_shape=(1, 2, 2),
        classes=3,
        head="two_layer",
        schedule="constant",
        **settings,
    )
    naive = copy.deepcopy(learner)
    Trainer(max_epochs=1, barebones=True, accelerator="cpu").fit(learner, datamodule=episodes)

    def adapt_head(tensors, features, labels):
        for x, y in zip(features, labels, strict=True):
            loss = cross_entropy(Head.from_tensors(tensors)(x), y)
            gradients = torch.autograd.grad(loss, tensors)
            tensors = [t - 0.3 * gradient for t, gradient in zip(tensors, gradients, strict=True)]
        return tensors

    optimizer, head, seen = torch.optim.Adam(naive.parameters(), 0.01), list(naive.head), []
    for step, episode in enumerate(episodes.train_dataloader()):
        features, labels = naive.encoder(episode.inputs), episode.classes[episode.labels]
        if step % 3 == 0:
            seen = []
            for weight, value in zip(
                head, Head.create("two_layer", features, 3).tensors, strict=True
            ):
                weight.data.copy_(value)
        assert int(labels[0]) not in seen
        seen.append(int(labels[0]))
        assert set(labels.tolist()) <= set(seen)
        head[1].data[labels[0]] = create_rows(1, 7)
        support = features[:2].detach(), labels[:2]
        optimizer.zero_grad()
        cross_entropy(
            Head.from_tensors(adapt_head(head, *support))(features[2:]), labels[2:]
        ).backward()
        optimizer.step()
        for weight, value in zip(head, adapt_head(head, *support), strict=True):
            weight.data.copy_(value)
    torch.testing.assert_close(*([*m.parameters()] for m in (learner, naive)), atol=1e-4, rtol=0)


def test_first_order_maml_differentiates_only_the_query_loss():
    torch.manual_seed(0)
    settings = {"learn_head": True, "redraw_rows": False, "first_order": True, "inner_steps": 1}
    learner = learners.MAML(
        nn.Linear(4, 5).double(), inner_lr=0.3, input_shape=(4,), classes=5, **settings
    )
    episode = make_episode()
    features, labels, support = learner.encoder(episode.inputs), episode.labels, episode.support
    adapted = apply_naive_step(list(learner.head), features[:support], labels[:support], 0.3)
    adapted = [tensor.detach().requires_grad_() for tensor in adapted]
    loss = cross_entropy(Head.from_tensors(adapted)(features[support:]), labels[support:])
    expected = torch.autograd.grad(loss, [*learner.encoder.parameters(), *adapted])
    actual = torch.autograd.grad(learner.compute_meta_loss(episode), list(learner.parameters()))
    torch.testing.assert_close(actual, expected)


def test_one_online_step_by_hand():
    x = torch.tensor([[2.0, 0.0]])
    head = run_online_sgd(Head.create("linear", x, 2), x, torch.tensor([1]), lr=0.1).fold_updates()
    torch.testing.assert_close(
        head.tensors, [torch.tensor([[-0.1, 0], [0.1, 0]]), torch.tensor([-0.05, 0.05])]
    )


@pytest.mark.parametrize("kind", [learners.MAML, learners.MRCL, learners.MRCLInitialisation])
def test_an_inner_loop_does_not_modify_the_stored_parameters(kind):
    learner = make_learner(kind)
    before = copy.deepcopy(list(learner.parameters()))
    compute_loss(learner, make_episode())
    assert all(map(torch.equal, before, learner.parameters()))
    assert all(name.startswith("encoder.") for name, _ in learner.named_parameters())


def test_only_the_initialisation_variant_adapts_its_encoder_in_the_inner_loop():
    def has_constant_weights(kind):
        learner, used = make_learner(kind, head="two_layer"), []
        learner.encoder[0].register_forward_hook(
            lambda m, *_: used.append(m.weight.detach().clone())
        )
        compute_loss(learner, make_episode())
        return all(torch.equal(weight, used[0]) for weight in used)

    assert has_constant_weights(learners.MRCL) and has_constant_weights(learners.MAML)
    assert not has_constant_weights(learners.MRCLInitialisation)


def test_a_learned_head_reinitialises_only_the_support_rows_and_gets_a_gradient():
    learner = make_learner(learners.MRCL, head="two_layer", learn_head=True)
    before = learner.head[1].detach().clone()
    compute_loss(learner, make_episode()).backward()
    assert (before != learner.head[1]).any(1).tolist() == [False, True, True, True, False]
    assert all(parameter.grad.abs().max() > 0 for parameter in learner.head)


@pytest.mark.parametrize("kind", [learners.MAML, learners.MRCL])
def test_sharpness_scales_only_the_adapted_heads_logits(kind):
    """One step of 0.1 on x = 2 gives class 0 a lead of 0.1 × (2 × 3 + 1) at x = 3."""
    batch = Episode(torch.tensor([[2.0], [3.0]]), torch.tensor([0, 0]), torch.arange(2), 1, 1)
    steps = {"inner_steps": 1} if kind is learners.MAML else {}
    loss = kind(nn.Identity(), inner_lr=0.1, sharpness=5, **steps).compute_meta_loss(batch)
    torch.testing.assert_close(loss, nn.functional.softplus(torch.tensor(-5 * 0.7)))


def test_the_set_kl_penalty_by_hand():
    learner = learners.SRNN(nn.Linear(4, 2), input_shape=(4,), classes=3, beta=0.1, strength=3)
    penalty = learner.compute_penalty(torch.tensor([[0.1, 0.0], [0.3, 0.1]]))
    assert penalty.item() == pytest.approx(3 * (0.5 + 0.693147 - 1 + 0) / 2, rel=1e-5)


def test_the_prototype_loss_by_hand():
    batch = Episode(
        torch.tensor([[0.0], [2.0], [5.0], [2.0]]), torch.tensor([0, 0, 1, 0]), None, 3, 2
    )
    loss = learners.Prototypes(nn.Identity(), variance=2).compute_meta_loss(batch)
    torch.testing.assert_close(loss, cross_entropy(torch.tensor([-1.0, -9.0]) / 4, torch.tensor(0)))


def test_an_initialisation_learns_around_frozen_and_unused_layers():
    learner = make_learner(learners.MRCLInitialisation)
    learner.encoder[0].requires_grad_(False).spare = nn.Linear(2, 2).double()
    compute_loss(learner, make_episode()).backward()
    assert learner.encoder[1].weight.grad.any() and learner.encoder[0].weight.grad is None
    pool = EncodedPool(
        9 * torch.eye(4).repeat_interleave(2, 0).double(), [[0, 1], [2, 3]], learner.encoder
    )
    assert MetaTest(drawings=1).run_trials(pool, [Trial(0, 0.05)], "iid", [2])[0].tolist() == [
        [1, 1]
    ]


def test_an_encoder_without_parameters_trains_and_encodes():
    learner = learners.Prototypes(nn.Flatten(), steps=2)
    episodes = Episodes(Omniglot().class_split().train, steps=2, ways=3)
    Trainer(max_epochs=1, accelerator="cpu", barebones=True).fit(learner, datamodule=episodes)
    assert learner.step == 2 and encode_inputs(learner.encoder, [torch.ones(2, 1, 3, 3)]).shape == (
        2,
        9,
    )


def test_no_float64_tensor_is_made_on_a_device_that_lacks_it(monkeypatch):
    monkeypatch.setattr("caml.batch.DEVICES_WITHOUT_FLOAT64", ("cpu",))

    class NoFloat64(TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), options=None):
            result = function(*arguments, **options or {})
            assert getattr(result, "dtype", None) != torch.float64, function
            return result

    pool = EncodedPool(torch.eye(2).repeat_interleave(2, 0), [[0, 1], [2, 3]], None)
    learner = CAML(nn.Linear(2, 2), backend="autograd")
    with NoFloat64():
        assert MetaTest(drawings=1).run_trials(pool, [Trial(0, 0.1)], "online", [2])[
            0
        ].tolist() == [[1, 1]]
        learner.observe(torch.eye(2), [0, 1])
