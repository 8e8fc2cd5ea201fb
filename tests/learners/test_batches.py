"""Learners on minibatches, against loops written straight from their definitions."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from caml import learners, replay
from caml.batch import Batch
from caml.errors import InputError
from caml.models import MLP, ResNet18
from caml.models.layers import CosineHead
from caml.replay.prioritized import PrioritizedDraws
from caml.replay.quantizer import Uint8Quantizer
from caml.seeds import Purpose, create_generator

X = torch.randn(12, 4, generator=torch.Generator().manual_seed(0))
Y = torch.tensor([0, 1, 1, 0, 2, 2, 1, 2, 3, 3, 0, 3])
BATCHES = torch.arange(12).split(4)


def make_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 4))


def flatten_weights(model):
    return parameters_to_vector(model.parameters()).detach()


def compute_gradient(loss, model):
    return parameters_to_vector(torch.autograd.grad(loss, model.parameters()))


def apply_step(model, step):
    vector_to_parameters(flatten_weights(model) + step, model.parameters())


def assert_close(learner, naive):
    torch.testing.assert_close(
        flatten_weights(learner.model), flatten_weights(naive), atol=2e-5, rtol=0
    )


def compute_masked_loss(logits, labels, present):
    present = present.unique()
    return cross_entropy(logits[:, present], torch.searchsorted(present, labels), reduction="none")


@pytest.mark.parametrize("rows", [[2, 3, 4, 5], [5, 0, 3, 1]])
def test_only_incoming_rows_are_masked_wherever_they_stand(rows):
    batch = Batch(X, Y, incoming_count=2, step_size=4, masking=True)
    logits = make_network()(X).detach()
    expected = cross_entropy(logits, Y, reduction="none")
    expected[:2] = compute_masked_loss(logits[:2], Y[:2], Y[:2])
    losses = learners.Online(make_network()).autograd.apply_steps(
        batch, 0.1, rows=torch.tensor(rows)
    )
    np.testing.assert_allclose(losses, expected[rows], rtol=1e-6)


def test_the_default_batch_is_ten_with_batch_norm():
    plain, normalised = learners.CAML(MLP()), learners.CAML(ResNet18(width=2))
    assert (plain.batch_size, plain.replay_batch_size) == (1, 5)
    assert (normalised.batch_size, normalised.replay_batch_size) == (10, 50)


def test_a_batch_waits_until_it_is_full_or_its_task_ends():
    learner, ages = learners.Online(make_network(), batch=4), []
    for rows, task in ((slice(3), 0), (slice(3, 6), 0), (slice(6, 7), 1)):
        learner.observe(X[rows], Y[rows], task)
        ages.append(learner.example_count)
    learner.flush()
    assert [*ages, learner.example_count] == [0, 4, 6, 7]


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam])
def test_online_is_torchs_usual_loop(kind):
    learner, naive = (
        learners.Online(make_network(), lr=0.05, batch=4, optimizer=kind),
        make_network(),
    )
    learner.observe(X, Y)
    optimizer = kind(naive.parameters(), lr=0.05)
    for rows in BATCHES:
        optimizer.zero_grad()
        cross_entropy(naive(X[rows]), Y[rows]).backward()
        optimizer.step()
    assert_close(learner, naive)


@pytest.mark.parametrize("masking", [False, True])
def test_er_and_er_ace(masking):
    learner, naive = learners.ER(make_network(), lr=0.3, batch=4, masking=masking), make_network()
    learner.observe(X, Y)
    for rows in BATCHES:
        seen, entries = slice(rows[-1] + 1), slice(rows[0])
        loss = cross_entropy(naive(X[seen]), Y[seen])
        if masking:
            loss = compute_masked_loss(naive(X[rows]), Y[rows], Y[rows]).mean()
            loss = loss + (cross_entropy(naive(X[entries]), Y[entries]) if rows[0] else 0)
        apply_step(naive, -0.3 * compute_gradient(loss, naive))
    assert_close(learner, naive)


@pytest.mark.parametrize("masking", [False, True])
def test_caml_mixes_its_minibatches_and_keeps_a_priority_an_entry(masking):
    learner = learners.CAML(
        make_network(), replay.Loss(), lr=0.3, beta=0.4, replay_batch_size=4, batches_per_example=2,
        batch=4, masking=masking,
    )  # fmt: skip
    learner.observe(X, Y)
    naive, rng, priorities = make_network(), create_generator(0, Purpose.LEARNER), np.zeros(0)
    for new in BATCHES:
        for _ in range(2):
            start, odds = flatten_weights(naive), np.exp(priorities)
            drawn = np.searchsorted(np.cumsum(odds / odds.sum()), rng.random(min(4, len(odds))))
            halves = [(new[i::2], drawn[i::2]) for i in (0, 1)] if len(drawn) else [(new, drawn)]
            losses = np.zeros(len(drawn))
            for i, (arriving, entries) in enumerate(halves):
                classes = Y[new] if masking else torch.arange(4)
                replayed = cross_entropy(naive(X[entries]), Y[entries], reduction="none")
                losses[i::2] = replayed.detach()
                each = torch.cat(
                    [compute_masked_loss(naive(X[arriving]), Y[arriving], classes), replayed]
                )
                apply_step(naive, -0.3 * compute_gradient(each.mean(), naive))
            apply_step(naive, 0.6 * (start - flatten_weights(naive)))
            priorities[drawn] = losses
        entering = cross_entropy(naive(X[new]), Y[new], reduction="none")
        priorities = np.append(priorities, entering.detach())
    assert_close(learner, naive)
    np.testing.assert_allclose(learner.draws.sampler.priorities, priorities, atol=1e-5)


def test_batch_norms_statistics_are_right_from_the_first_batch():
    model, x = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 4)), X / 100
    learners.Online(model, batch=4).observe(x, Y)
    torch.testing.assert_close(model[0].running_var, x.view(3, 4, 4).var(1).mean(0))
    assert model[0].momentum == 0.1


def test_slow_statistics_of_batch_norm_keep_up_with_the_stream():
    model = nn.Sequential(nn.BatchNorm1d(4, momentum=0.001), nn.Linear(4, 4))
    learner = learners.Online(model, batch=4)
    for shift in [0] * 10 + [5] * 2:
        learner.observe(X[:4] + shift, Y[:4])
    torch.testing.assert_close(model[0].running_mean, X[:4].mean(0) + 5 * (1 - 0.9**2))
    assert model[0].momentum == 0.001


def test_reptile_takes_batch_norms_statistics_at_the_weights_that_it_keeps():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4, momentum=1.0))
    learner = learners.CAML(model, lr=50.0, beta=1e-9, batch=4, replay_batch_size=0)
    learner.observe(X[:4], Y[:4])
    learner.replay_batch_size, learner.batches_per_example = 4, 1
    learner.observe(X[:4], Y[:4])
    reachable = model[0](X[:4]).detach()
    assert (model[1].running_mean <= reachable.max(0).values + 1e-4).all()
    assert (model[1].running_mean >= reachable.min(0).values - 1e-4).all()
    assert model[1].num_batches_tracked == 6


@pytest.mark.parametrize("margin", [0, 0.5])
@pytest.mark.parametrize("batch", [1, 2])
def test_gem_takes_the_step_of_its_dual_programme(batch, margin):
    labels = torch.tensor([0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2])
    learner = learners.GEM(make_network(), 3, buffer=9, lr=0.3, margin=margin, batch=batch)
    naive, memories, projections = make_network(), [], 0

    def gradient(rows):
        return compute_gradient(cross_entropy(naive(X[rows]), labels[rows]), naive).double()

    for task, rows in enumerate(BATCHES):
        learner.observe(X[rows], labels[rows], task)
        for arriving in rows.split(batch):
            step = gradient(arriving)
            if memories and ((past := torch.stack(list(map(gradient, memories)))) @ step < 0).any():
                gram, agreement = (past @ past.T).numpy(), (past @ step).numpy()
                gram += 1e-3 * np.eye(len(gram))
                best = minimize(
                    lambda v, gram, agreement: v @ gram @ v / 2 + v @ agreement,
                    np.ones(len(gram)), (gram, agreement),
                    bounds=[(margin, None)] * len(gram), tol=1e-14,
                )  # fmt: skip
                step, projections = step + torch.tensor(best.x) @ past, projections + 1
            apply_step(naive, -0.3 * step.float())
        memories.append(rows[-3:])
    assert projections > 1
    assert_close(learner, naive)


def test_la_maml_neither_uses_nor_trains_a_negative_rate():
    learner, naive = learners.LaMAML(make_network(), window=1, glances=1, lr=0.0), make_network()
    learner.rates[0].fill_(-1)
    learner.observe(X[:1] / 9, Y[:1])
    rates, start = parameters_to_vector(learner.rates).relu(), flatten_weights(naive)
    apply_step(naive, -rates * compute_gradient(cross_entropy(naive(X[:1] / 9), Y[:1]), naive))
    outer = compute_gradient(cross_entropy(naive(X[:1] / 9), Y[:1]), naive)
    torch.testing.assert_close(flatten_weights(learner.model), start - rates * outer)
    learner.lr = 1.0
    learner.observe(X[1:2], Y[1:2])
    assert (learner.rates[0] == -1).all() and (learner.rates[2] != 0.1).any()


def test_images_are_kept_as_bytes_until_one_cannot_be():
    raw = torch.randint(256, (20, 3, 4, 4), generator=torch.Generator().manual_seed(0))
    code = Uint8Quantizer((120.0, 100.5, 90.0), (300.0,))
    x, y = (raw - torch.tensor(code.offset)[:, None, None]) / 300, torch.arange(20) % 2
    outcomes = []
    for byte_code in (code, None):
        torch.manual_seed(0)
        learner = learners.ER(MLP((3, 4, 4), 2), batch=5)
        learner.buffer.quantizer = byte_code
        learner.observe(x, y)
        stored = learner.state_dict()["_extra_state"]["buffer"]["inputs"]
        assert torch.equal(stored, raw.byte() if byte_code else x)
        learner.load_state_dict(learner.state_dict())
        learner.observe(x[:5] + 1e-3, y[:5])
        assert torch.equal(
            learner.buffer.get_examples(slice(25)).inputs, torch.cat([x, x[:5] + 1e-3])
        )
        outcomes.append(flatten_weights(learner.model))
    assert torch.equal(*outcomes)


def test_convolutions_over_batches_are_channels_last_unless_the_model_cannot_be():
    class Viewing(nn.Conv2d):
        def forward(self, x):
            return super().forward(x).view(len(x), -1)

    x, y = torch.randn(4, 3, 4, 4), torch.arange(4)
    for model, required in (
        (ResNet18(width=16), True),
        (ResNet18(width=4), False),
        (Viewing(3, 2, 3), False),
    ):
        learner = learners.Online(model, batch=4)
        learner.observe(x, y)
        first = next(model.parameters())
        assert (
            learner.example_count == 4
            and first.is_contiguous(memory_format=torch.channels_last) == required
        )


def test_bfloat16_is_taken_where_the_hardware_has_it(monkeypatch):
    def record_training_dtypes(model, has_it, **settings):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_it)
        learner, seen = learners.Online(model, **settings), []
        model[-1].register_forward_hook(lambda m, _, out: seen.append((m.training, out.dtype)))
        learner.observe(torch.randn(10, 3, 4, 4), torch.arange(10))
        assert {dtype for training, dtype in seen if not training} == {torch.float32}
        return learner.precision, {dtype for training, dtype in seen if training}

    assert record_training_dtypes(ResNet18(width=2), True) == ("bf16-mixed", {torch.bfloat16})
    assert record_training_dtypes(ResNet18(width=2), False) == ("32-true", {torch.float32})
    assert record_training_dtypes(MLP((48,)), True, batch=5) == ("32-true", {torch.float32})


def test_the_fused_back_end_refuses_what_it_cannot_do():
    for settings in (
        {"batch": 2},
        {"masking": True},
        {"optimizer": torch.optim.Adam},
        {"views": 2},
        {"minibatch": 2},
        {"self_distil": 1, "averaging": 0.1},
    ):
        with pytest.raises(InputError, match="backend=fused"):
            learners.CAML(MLP((4,)), backend="fused", **settings).observe(X, Y)


def test_camls_default_steps_are_smaller_on_batches_and_as_much_is_kept():
    single, batched = learners.CAML(MLP()), learners.CAML(MLP(), batch=4)
    assert (single.lr, single.beta, batched.lr, batched.beta) == (0.1, 0.03, 0.01, 0.3)
    assert learners.CAML(MLP(), lr=0.1, batch=4).lr == 0.1


def run_one_step_per_batch(kind, **settings):
    """With no entries to replay."""
    if kind is learners.CAML:
        settings |= {"beta": 1.0, "batches_per_example": 1, "minibatch": 99}
    return kind(make_network(), lr=0.3, batch=4, replay_batch_size=0, **settings)


@pytest.mark.parametrize("kind", [learners.ER, learners.CAML])
def test_self_distillation_pulls_to_the_averaged_weights(kind):
    labels = torch.arange(12) % 4  # all classes come at once, so the average never starts again
    learner = run_one_step_per_batch(kind, averaging=1.0, self_distil=70.0, masking=True)
    learner.observe(X, labels)
    naive, average = make_network(), make_network()
    for rows, share in zip(BATCHES, (1, 4 / 5, 4 / 9), strict=True):
        logits = naive(X[rows])
        straying = (logits - average(X[rows]).detach()).square().sum(1).mean() / 30
        apply_step(
            naive,
            -0.3 * compute_gradient(cross_entropy(logits, labels[rows]) + 70 * straying, naive),
        )
        apply_step(average, share * (flatten_weights(naive) - flatten_weights(average)))
    assert straying > 1e-7
    assert_close(learner, naive)


@pytest.mark.parametrize(("expected", "passes"), [(0, 2), (1000, 2), (110, 4), (12, 10)])
def test_a_short_stream_gets_more_passes(expected, passes):
    learner = learners.ER(make_network(), batch=4, batches_per_example=2, least_passes=100)
    usual = learners.ER(make_network(), batch=4, batches_per_example=passes)
    usual.observe(X, Y)
    with learner.expect_examples(expected):
        learner.observe(X, Y)
    assert torch.equal(flatten_weights(learner.model), flatten_weights(usual.model))


def test_self_distillation_needs_an_average():
    with pytest.raises(InputError, match=r"needs a learner\.averaging"):
        learners.ER(make_network(), self_distil=1.0)


@pytest.mark.parametrize("head", [nn.Linear, CosineHead])
def test_unbounded_logits_follow_an_average_that_has_the_batchs_statistics(head):
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), head(3, 4))
    learner, inputs = learners.ER(model, self_distil=1.0, averaging=0.1), 5 + torch.randn(6, 3)
    learner.buffer.stage_examples(learner.prepare_chunk(Batch(inputs, Y[:6]), 0), [0] * 6)
    mean, variance = (inputs.mean(0), inputs.var(0, False)) if head is nn.Linear else (0, 1)
    expected = model[2]((inputs - mean) / (variance + 1e-5) ** 0.5)
    torch.testing.assert_close(learner.sample_batch(0).teacher_outputs, expected)
    assert not learner.average[0].running_mean.any()


@pytest.mark.parametrize("priority", [replay.Oldest(), replay.Newest()])
def test_a_priority_by_time_draws_distinct_entries_for_a_batch(priority, monkeypatch):
    draws, replayed = [], PrioritizedDraws.update_replayed
    monkeypatch.setattr(
        PrioritizedDraws,
        "update_replayed",
        lambda self, slots, *rest: (
            draws.append(set(slots.tolist())),
            replayed(self, slots, *rest),
        ),
    )
    learner = learners.CAML(
        make_network(), priority, batch=12, buffer=12, replay_batch_size=4, batches_per_example=1
    )
    for _ in range(4):
        learner.observe(X, Y)
    assert [len(slots) for slots in draws] == [0, 4, 4, 4]


@pytest.mark.parametrize("arriving", [False, True])
@pytest.mark.parametrize("kind", [learners.ER, learners.DERPlusPlus, learners.CAML])
def test_each_view_is_changed_in_its_own_way_and_one_original_is_kept(kind, arriving):
    settings = {"minibatch": 99, "batches_per_example": 1} if kind is learners.CAML else {}
    augment = replay.Augmentation(colour=0.5, arriving=arriving)
    model, shown = MLP((3, 2, 2), 4), []
    learner = kind(model, batch=4, views=3, augment=augment, replay_batch_size=2, **settings)
    x = torch.randn(8, 3, 2, 2)
    learner.observe(x[:4], Y[:4])
    model.register_forward_pre_hook(lambda m, args: shown.extend(args * m.training))
    learner.observe(x[4:], Y[4:8])
    (batch,) = shown
    assert len(batch.unique(dim=0)) == 12 + (4 if kind is learners.DERPlusPlus else 2)
    likeness = torch.corrcoef(torch.cat([batch[:12], x]).flatten(1))[:12, 12:]
    assert torch.equal(batch[:4], x[4:]) != arriving
    assert likeness.argmax(1).tolist() == [4, 5, 6, 7] * 3
    assert torch.equal(learner.buffer.get_examples(slice(8)).inputs, x)


def test_a_mirror_image_is_predicted_alike_and_the_stored_weights_are_the_same():
    model, x = MLP((1, 2, 3), 4), torch.randn(5, 1, 2, 3)
    plain, mirrored = learners.ER(model), learners.ER(model, mirror=True)
    both = (plain.compute_outputs(x.numpy()) + plain.compute_outputs(x.flip(3).numpy())) / 2
    np.testing.assert_allclose(mirrored.compute_outputs(x.numpy()), both, atol=1e-6)
    assert mirrored.state_dict().keys() == plain.state_dict().keys()
