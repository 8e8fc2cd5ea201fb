"""The stream learners against loops written straight from their definitions."""

import copy
import pickle
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from caml import learners, replay
from caml.backends.select import select_backend
from caml.batch import Batch, to_device
from caml.errors import DivergedError, InputError
from caml.models import MLP
from caml.seeds import Purpose, create_generator

SCHEMES = {
    "uniform": (replay.Uniform, 1, lambda loss, age: 0),
    "loss": (replay.Loss, 1, lambda loss, age: loss),
    "newest": (replay.Newest, 1, lambda loss, age: age),
    "oldest": (replay.Oldest, 1, lambda loss, age: -age),
    "dynamic": (replay.Dynamic, 0.88, lambda loss, age: loss),
}


def make_network(*sizes):
    torch.manual_seed(0)
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def make_examples(count, *shape, classes=3):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(count, *shape)) * (rng.random((count, *shape)) < 0.5)
    return (x / np.sqrt(np.prod(shape)) * 3).astype("f"), rng.integers(classes, size=count)


def get_weights(model):
    return torch.cat([p.detach().flatten() for p in model.parameters()]).double()


def compute_loss_and_gradient(model, x, y):
    loss = cross_entropy(model(torch.tensor(np.array(x))), torch.tensor(np.array(y)))
    return loss.item(), torch.cat(
        [g.flatten() for g in torch.autograd.grad(loss, model.parameters())]
    )


def set_weights(model, flat):
    nn.utils.vector_to_parameters(flat.float(), model.parameters())


def run_naive_caml(model, inputs, labels, scheme, size, lr, beta, gamma, k, s):
    _, temperature, score = SCHEMES[scheme]
    rng, memory, priorities = create_generator(0, Purpose.LEARNER), [], []

    def step(x, y):
        loss, gradient = compute_loss_and_gradient(model, [x], [y])
        set_weights(model, get_weights(model) - lr * gradient)
        return loss

    for age, example in enumerate(zip(inputs, labels, strict=True), 1):
        across = get_weights(model)
        for _ in range(s):
            within, drawn = get_weights(model), []
            if memory:
                odds = np.exp((np.array(priorities) - max(priorities)) / temperature)
                drawn = np.searchsorted(
                    np.cumsum(odds / odds.sum()), rng.random(min(k, len(memory)))
                )
            step(*example)
            losses = [step(*memory[slot]) for slot in drawn]
            set_weights(model, within + beta * (get_weights(model) - within))
            for slot, loss in zip(drawn, losses, strict=True):
                priorities[slot] = score(loss, age)
            if scheme == "dynamic":
                priorities = [priority + 0.05 for priority in priorities]
        set_weights(model, across + gamma * (get_weights(model) - across))
        entering = score(compute_loss_and_gradient(model, [example[0]], [example[1]])[0], age)
        if len(memory) < size:
            memory.append(example)
            priorities.append(entering)
        elif (slot := int(rng.random() * age)) < size:
            memory[slot], priorities[slot] = example, entering
    return priorities


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("sizes", "gamma", "k"),
    [
        ((20, 3), 1, 3),
        ((33, 37, 3), 0.6, 11),
        ((300, 16, 150, 3), 1, 7),
        ((16, 5, 64, 32, 3), 1.3, 8),
    ],
)
def test_both_back_ends_agree_with_a_naive_loop(scheme, sizes, gamma, k):
    x, y = make_examples(18, sizes[0])
    naive = make_network(*sizes)
    priorities = run_naive_caml(naive, x, y, scheme, 12, 0.05, 0.4, gamma, k, 2)
    for backend in ("fused", "autograd"):
        learner = learners.CAML(
            make_network(*sizes), SCHEMES[scheme][0](), lr=0.05, beta=0.4, gamma=gamma,
            replay_batch_size=k, batches_per_example=2, buffer=12, backend=backend,
        )  # fmt: skip
        learner.observe(x, y)
        assert learner.get_backend(learner.model).name == backend
        torch.testing.assert_close(
            get_weights(learner.model), get_weights(naive), atol=2e-5, rtol=0
        )
        np.testing.assert_allclose(learner.draws.sampler.priorities, priorities, atol=1e-4)


@pytest.mark.parametrize("width", [1, 15, 16, 17, 129, 300])
@pytest.mark.parametrize("steps", [1, 8, 9, 30])
def test_fused_steps_with_distillation_match_autograd(width, steps):
    x, y = make_examples(30, 2 * width + 1, classes=width + 1)
    targets = np.random.default_rng(2).normal(size=(30, width + 1)).astype("f")
    batch, outcomes = Batch(x, y, None, targets, 0.7), []
    for name in ("fused", "autograd"):
        model = make_network(x.shape[1], width, width, width + 1)
        sgd = select_backend(model, name)
        rows, *arrays = (
            to_device(a, sgd.device) for a in (np.arange(steps)[::-1].copy(), *batch[:4])
        )
        losses = sgd.apply_steps(Batch(*arrays, 0.7), 0.05, 0.3, rows)
        outcomes.append(
            np.concatenate([losses, get_weights(model), sgd.compute_outputs(x).ravel()])
        )
    np.testing.assert_allclose(*outcomes, atol=2e-5)


def test_models_that_only_look_like_a_plain_mlp_take_autograd():
    class Scaled(nn.Sequential):
        def forward(self, x):
            return 2 * super().forward(x)

    hooked, frozen, tied = make_network(4, 4, 3), make_network(4, 4, 3), nn.Linear(4, 4)
    hooked[0].register_forward_hook(lambda *call: 2 * call[2])
    frozen[0].requires_grad_(False)
    unfit = [
        Scaled(nn.Linear(4, 3)),
        hooked,
        frozen,
        make_network(4, 3).double(),
        nn.Sequential(tied, nn.ReLU(), tied),
        nn.Sequential(nn.Linear(4, 3, bias=False)),
        nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3)),
    ]
    assert {select_backend(model, "auto").name for model in unfit} == {"autograd"}
    assert select_backend(MLP(), "auto").name == "fused"


SHAPE = (1, 6, 6)
AUGMENT = replay.Augmentation(rotation=20, shift=0.1, elastic=0.02, dropout=0.1)
LEARNERS = {
    "independent": lambda make: learners.Independent(make, 3),
    "task_input": lambda make: learners.TaskInput(make, 3),
    "caml_plus": lambda make: learners.CAML(
        make(), buffer=9, augment=AUGMENT, averaging=0.3, distil=0.1, eviction="class_balance"
    ),
}


def create_learner(name):
    torch.manual_seed(0)
    return LEARNERS[name](partial(MLP, SHAPE, 3, width=12))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copied_learner_goes_on_by_itself(duplicate):
    x, y = make_examples(20, *SHAPE)
    original = create_learner("caml_plus")
    original.observe(x[:10], y[:10])
    twin, before = duplicate(original), get_weights(original)
    twin.observe(x[10:], y[10:])
    assert torch.equal(get_weights(original), before)
    original.observe(x[10:], y[10:])
    assert torch.equal(get_weights(original), get_weights(twin))


def test_independent_narrows_its_networks_and_starts_each_from_the_last():
    assert learners.Independent(MLP, 10).get_network(0)[1].out_features == 10
    assert learners.Independent(MLP, 100).get_network(0)[1].out_features == 5
    x, y = make_examples(6, *SHAPE)
    learner = create_learner("independent")
    online = learners.Online(copy.deepcopy(learner.get_network(0)))
    for task, rows in enumerate((slice(3), slice(3, 6))):
        learner.observe(x[rows], y[rows], task)
    online.observe(x[:3], y[:3])
    assert torch.equal(get_weights(learner.get_network(0)), get_weights(online.model))
    online.observe(x[3:], y[3:])
    assert torch.equal(get_weights(learner.get_network(1)), get_weights(online.model))


def test_task_input_shares_all_but_the_first_layer():
    learner = create_learner("task_input")
    other = learner.get_network(1)
    first, last = get_weights(other[1]), get_weights(other[-1])
    learner.observe(*make_examples(4, *SHAPE), task=0)
    assert torch.equal(get_weights(other[1]), first)
    assert not torch.equal(get_weights(other[-1]), last)


def test_er_steps_on_the_mean_over_the_example_and_its_memory():
    x, y = make_examples(5, 4)
    learner, naive = learners.ER(make_network(4, 6, 3), lr=0.2), make_network(4, 6, 3)
    learner.observe(x, y)
    for seen in range(1, 6):
        set_weights(
            naive,
            get_weights(naive) - 0.2 * compute_loss_and_gradient(naive, x[:seen], y[:seen])[1],
        )
    torch.testing.assert_close(get_weights(learner.model), get_weights(naive), atol=1e-6, rtol=0)


def test_derpp_follows_its_equation():
    x, y = map(torch.tensor, make_examples(5, 4))
    learner = learners.DERPlusPlus(make_network(4, 6, 3), lr=0.2, distil=0.7, beta=0.4)
    learner.observe(x, y)
    naive, stored = make_network(4, 6, 3), []
    optimizer = torch.optim.SGD(naive.parameters(), 0.2)
    for i in range(5):
        logits = naive(x)
        loss = cross_entropy(logits[i], y[i])
        if i:
            loss += 0.7 * (logits[:i] - torch.stack(stored)).square().mean()
            loss += 0.4 * cross_entropy(logits[:i], y[:i])
        stored.append(logits[i].detach())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.testing.assert_close(get_weights(learner.model), get_weights(naive), atol=1e-6, rtol=0)


def test_ewc_equals_a_penalty_for_each_task():
    x, y = make_examples(15, 4)
    learner = learners.EWC(make_network(4, 6, 3), lr=0.1, strength=3, fisher_examples=2)
    naive, penalties = make_network(4, 6, 3), []
    for task, rows in enumerate(np.arange(15).reshape(3, 5)):
        learner.observe(x[rows], y[rows], task)
        for row in rows:
            theta = get_weights(naive)
            pull = sum(3 * fisher * (theta - anchor) for fisher, anchor in penalties)
            set_weights(
                naive,
                theta - 0.1 * (compute_loss_and_gradient(naive, x[[row]], y[[row]])[1] + pull),
            )
        squares = [
            compute_loss_and_gradient(naive, x[[row]], y[[row]])[1] ** 2 for row in rows[-2:]
        ]
        penalties.append((sum(squares) / 2, get_weights(naive)))
    torch.testing.assert_close(get_weights(learner.model), get_weights(naive), atol=1e-5, rtol=0)


def test_la_maml_on_one_example_matches_the_update_by_hand():
    x, y = make_examples(1, 4)
    learner = learners.LaMAML(make_network(4, 3), inner_lr=0.2, lr=0.5, window=1, glances=1)
    learner.observe(x / 3, y)
    naive = make_network(4, 3)
    start, inner = get_weights(naive), compute_loss_and_gradient(naive, x / 3, y)[1]
    set_weights(naive, start - 0.2 * inner)
    outer = compute_loss_and_gradient(naive, x / 3, y)[1]
    rates = 0.2 + 0.5 * outer * inner
    torch.testing.assert_close(get_weights(learner.model), start - rates * outer, atol=1e-6, rtol=0)


def test_full_averaging_is_the_plain_mean_since_the_newest_class_appeared():
    learner, history = learners.CAML(make_network(4, 5, 3), averaging=1), []
    for x, y in zip(make_examples(9, 4)[0], [0, 1, 0, 2, 1, 1, 0, 2, 0], strict=True):
        learner.observe(x, y)
        history.append(get_weights(learner.model))
    mean = sum(history[3:]) / 6
    torch.testing.assert_close(get_weights(learner.get_network()), mean, atol=1e-6, rtol=0)


@pytest.mark.parametrize("backend", ["fused", "autograd"])
@pytest.mark.parametrize("kind", [learners.Online, learners.CAML])
def test_divergence_names_the_example(kind, backend):
    x, y = make_examples(6, 4)
    learner = kind(make_network(4, 5, 3), backend=backend)
    learner.observe(x[:3], y[:3])
    learner.model[-1].bias.data.fill_(np.nan)
    with pytest.raises(DivergedError, match="at example 4"):
        learner.observe(x[3:], y[3:])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.ones(4), 3, "between 0 and 2"),
        (np.ones(4), -1, "between 0 and 2"),
        (np.ones(4), 0.5, "whole-number"),
        (np.ones((2, 4)), [1], "each example"),
        (np.ones(5), 1, "takes 4 values"),
        (np.full(4, np.nan), 1, "NaN"),
    ],
)
def test_observe_refuses_bad_examples_and_learns_nothing(x, y, message):
    learner = learners.CAML(make_network(4, 3))
    with pytest.raises(InputError, match=message):
        learner.observe(x, y)
    assert learner.example_count == 0
