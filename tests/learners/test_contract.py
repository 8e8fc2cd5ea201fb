"""What every stream learner promises, on a plain MLP and on a network with batch norm."""

import pickle
import threading
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from comparing import assert_same
from host_reads import HostReadError, forbid_host_reads
from torch import nn

from caml import learners, replay
from caml.backends.muon import Muon
from caml.errors import DivergedError, InputError
from caml.models import CNN, MLP
from caml.replay.quantizer import Uint8Quantizer

SHAPE, TASKS = (2, 6, 6), 2
DEVICES = ["cpu", *[pytest.param("cuda", marks=pytest.mark.cuda)] * torch.cuda.is_available()]
AUGMENT = replay.Augmentation(shift=0.05, dropout=0.05, colour=0.1, crop=0.05)


def make_mlp():
    return MLP(SHAPE, 3, width=24)


def make_batch_norm_model():
    backbone = nn.Sequential(nn.Conv2d(2, 6, 3, bias=False), nn.BatchNorm2d(6), nn.ReLU())
    neck = nn.Flatten(), nn.Dropout(0.1), nn.Linear(96, 16), nn.BatchNorm1d(16), nn.ReLU()
    return nn.Sequential(backbone, *neck, nn.Linear(16, 3))


def configure_caml(priority, **settings):
    quick = {"lr": 0.1, "beta": 0.3, "batches_per_example": 1, "buffer": 30}
    return lambda make: learners.CAML(make(), priority, **quick | settings)


LEARNERS = {
    "online": lambda make: learners.Online(make(), lr=0.05),
    "independent": lambda make: learners.Independent(make, TASKS, lr=0.05),
    "task_input": lambda make: learners.TaskInput(make, TASKS),
    "er": lambda make: learners.ER(make(), buffer=30, augment=AUGMENT, averaging=0.2),
    "er_ace": lambda make: learners.ER(make(), buffer=30, masking=True),
    "er_adam": lambda make: learners.ER(make(), lr=0.01, optimizer=torch.optim.Adam),
    "derpp": lambda make: learners.DERPlusPlus(make(), lr=0.1, buffer=30, masking=True),
    "ewc": lambda make: learners.EWC(make(), lr=0.05, strength=1),
    "gem": lambda make: learners.GEM(make(), TASKS, buffer=30, lr=0.05),
    "mir": lambda make: learners.MIR(make(), buffer=30, candidate_count=20),
    "scr": lambda make: learners.SCR(make(), buffer=30, augment=AUGMENT),
    "icarl": lambda make: learners.ICaRL(make(), buffer=30),
    "gdumb": lambda make: learners.GDumb(
        make(), buffer=30, epochs=10, minibatch=8, augment=AUGMENT
    ),
    "joint": lambda make: learners.Joint(make(), epochs=3, minibatch=8),
    "er_class_means": lambda make: learners.ER(make(), prediction="class_means", averaging=0.2),
    "la_maml": lambda make: learners.LaMAML(make(), buffer=30, window=5, glances=1),
    "mer": configure_caml(None),
    "caml_plus": configure_caml(
        replay.Loss(), augment=AUGMENT, averaging=0.2, distil=0.1, eviction="class_balance"
    ),
    "caml_masked": configure_caml(replay.Newest(), masking=True, gamma=0.9),
    "caml_oldest": configure_caml(
        replay.Oldest(), optimizer=partial(torch.optim.SGD, momentum=0.5)
    ),
    "caml_dynamic": configure_caml(replay.Dynamic(), eviction="priority"),
    "caml_learned": configure_caml(replay.Learned()),
    "caml_balanced": configure_caml(replay.Balanced()),
    "caml_wary": configure_caml(replay.Wary()),
    "caml_best_cifar": configure_caml(
        replay.Dynamic(),
        lr=0.05,
        optimizer=Muon,
        augment=AUGMENT,
        averaging=0.3,
        views=2,
        minibatch=14,
        self_distil=0.1,
        mirror=True,
    ),
    "two_speed": lambda make: learners.TwoSpeed(make(), buffer=30),
    "class_means": lambda make: learners.ClassMeans(SHAPE, 3),
    "stacking": lambda make: learners.Stacking(SHAPE, 3, buffer=30, trees=4),
    "ridge": lambda make: learners.Ridge(SHAPE, 3),
}
WITH_ONE_MODEL = [
    n
    for n in LEARNERS
    if n not in ("independent", "task_input", "class_means", "ridge", "stacking")
]
WITH_FEATURES = ("scr", "icarl", "er_class_means")
every_model = pytest.mark.parametrize("make", [make_mlp, make_batch_norm_model])


def make_examples(count, seed=0):
    patterns = np.random.default_rng(9).normal(0, 0.6, (3, 2, 2, 2)).repeat(3, 2).repeat(3, 3)
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    return (patterns[labels] + rng.normal(0, 0.3, (count, *SHAPE))).astype("f"), labels


@pytest.fixture(autouse=True, params=DEVICES)
def device(request, monkeypatch):
    """The device that `fresh` moves each learner to."""
    monkeypatch.setattr(create_learner, "device", request.param, raising=False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return request.param


def create_learner(name, make, seed=0):
    torch.manual_seed(seed)
    return LEARNERS[name](make).to(create_learner.device)


def train_learner(learner, count=23, tasks=range(TASKS)):
    for task in tasks:
        learner.observe(*make_examples(count, task), task)
    learner.flush()
    learner.get_prepared_network()  # some train only now
    return learner


def test_every_built_in_learner_is_under_contract():
    bases = {"Batch", "StreamLearner", "ReplayLearner"}
    assert {type(create_learner(name, make_mlp)).__name__ for name in LEARNERS} == set(
        learners.__all__
    ) - bases


@every_model
@pytest.mark.parametrize("name", LEARNERS)
def test_it_learns(name, make):
    learner, (x, y) = train_learner(create_learner(name, make), 101), make_examples(100, seed=5)
    assert learner.example_count == 202
    assert np.mean(learner.predict(x, TASKS - 1) == y) > 0.9


def forbid_reads_in_batches(learner, device):
    """Returns the list to which each batch's size is appended."""
    learn_batch, sizes = learner.learn_batch, []

    def is_step_counter(tensor):  # torch's Adam keeps it on the host, whatever the device
        optimizer = learner._optimizer and learner._optimizer._optimizer
        return (
            any(tensor is state.get("step") for state in optimizer.state.values())
            if optimizer
            else False
        )

    def learn_without_reads(batch, task):
        sizes.append(len(batch.targets))
        with forbid_host_reads(is_step_counter, device):
            learn_batch(batch, task)

    learner.learn_batch = learn_without_reads
    return sizes


# GEM solves its projection on the host, and `two_speed` takes single examples.
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", [n for n in WITH_ONE_MODEL if n not in ("gem", "two_speed")])
def test_no_value_is_read_back_inside_a_batch(name, weighted, device):
    learner, (x, y) = create_learner(name, make_batch_norm_model), make_examples(70)
    if isinstance(learner, learners.ReplayLearner):
        learner.buffer.quantizer = Uint8Quantizer((128.0,), (64.0,))
    sizes = forbid_reads_in_batches(learner, device)
    for task in range(TASKS):
        learner.observe((x.clip(-1.9, 1.9) * 64).round() / 64, y, task, 1 + y if weighted else None)
    assert sum(sizes) == 140


def test_reads_are_detected_in_gems_solver_and_in_a_numpy_priority(device):
    class Squared(replay.Loss):
        def score(self, losses, age):
            return np.square(losses)

    plug_in = configure_caml(Squared())(make_batch_norm_model).to(device)
    train_learner(plug_in)
    for learner in (plug_in, create_learner("gem", make_batch_norm_model)):
        forbid_reads_in_batches(learner, "cpu")
        with pytest.raises(HostReadError):
            train_learner(learner)


@pytest.mark.parametrize("name", ["gdumb", "joint"])
def test_a_divergence_while_retraining_stops_the_prediction(name):
    learner, (x, y) = create_learner(name, make_mlp), make_examples(60)
    learner.lr = 1e38
    learner.observe(x, y)
    with pytest.raises(DivergedError, match="the loss became"):
        learner.predict(x)


@pytest.mark.parametrize("name", [n for n in WITH_ONE_MODEL if n not in ("gdumb", "joint")])
def test_a_divergence_inside_a_chunk_names_its_batch(name):
    learner, (x, y) = create_learner(name, make_batch_norm_model), make_examples(60)
    x[24] = 1e6
    learner.model[0].register_forward_hook(lambda _, inputs, out: out / (inputs[0].max() < 1e5))
    with pytest.raises(DivergedError, match=r"at example (24|25|30);"):
        learner.observe(x, y)
    with pytest.raises(DivergedError):
        learner.state_dict()


@pytest.mark.parametrize("seed", range(5))
def test_mirrored_predictions_are_trained_on_mirror_images(seed):
    """The examples are not symmetric, and `AUGMENT` has no flip of its own."""
    learner, (x, y) = (
        create_learner("caml_best_cifar", make_batch_norm_model, seed),
        make_examples(100, seed=5),
    )
    assert np.mean(train_learner(learner, 101).predict(x) == y) > 0.97


@every_model
@pytest.mark.parametrize("name", LEARNERS)
def test_it_repeats_however_it_is_fed_stored_or_pickled(name, make, tmp_path):
    whole, pieces = train_learner(create_learner(name, make)), create_learner(name, make)
    torch.manual_seed(1)  # dropout must not depend on this
    for task in range(TASKS):
        for i, (x, y) in enumerate(zip(*make_examples(23, task), strict=True)):
            pieces.observe(x, y, task)
            if i == 6:
                pieces = pickle.loads(pickle.dumps(pieces))
            if i == 14:
                pieces.predict(x, task)
                torch.save(pieces.state_dict(), tmp_path / "state")
                pieces = create_learner(name, make)
                pieces.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    pieces.flush()
    pieces.get_prepared_network()
    if name == "ridge":  # its sums are added up call by call
        x = make_examples(9)[0]
        np.testing.assert_allclose(whole.compute_outputs(x), pieces.compute_outputs(x), atol=1e-5)
    else:
        assert_same(whole.state_dict(), pieces.state_dict())


def get_first_layers(model):
    return model[1] if isinstance(model, MLP) else model[0]


@every_model
@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("name", WITH_ONE_MODEL)
def test_frozen_layers_stay_and_the_rest_learns(name, make, late):
    def make_frozen():
        model = make()
        get_first_layers(model).requires_grad_(late)
        return model

    learner = train_learner(create_learner(name, make_frozen), tasks=range(late))
    frozen = get_first_layers(learner.model).requires_grad_(False)
    last = learner.model[3 if name == "scr" else -1]  # SCR trains only the features
    before, head = deepcopy(frozen.state_dict()), last.weight.detach().clone()
    train_learner(learner)
    assert_same(frozen.state_dict(), before)
    assert not torch.equal(last.weight, head)


@pytest.mark.parametrize("name", ["independent", "task_input"])
def test_frozen_layers_stay_in_each_tasks_network(name):
    learner = train_learner(create_learner(name, make_batch_norm_model))
    frozen = learner.get_network(1)[0].requires_grad_(False)
    before = deepcopy(frozen.state_dict())
    train_learner(learner, tasks=[1])
    assert_same(frozen.state_dict(), before)


@pytest.mark.parametrize("name", WITH_ONE_MODEL)
def test_a_backbone_in_eval_mode_keeps_its_statistics(name):
    learner = create_learner(name, make_batch_norm_model)
    backbone, head_norm = learner.model[0].eval(), learner.model[4]
    for task in range(TASKS):
        learner.predict(make_examples(3)[0])
        learner.observe(*make_examples(20), task)
    assert not backbone[1].running_mean.any() and not backbone.training
    assert head_norm.training and head_norm.running_mean.any() == (name != "two_speed")


def test_the_fisher_pass_leaves_batch_norm_alone():
    learner = train_learner(create_learner("ewc", make_batch_norm_model), 20)
    assert learner.model[0][1].num_batches_tracked == 4 and learner.fisher[0].any()


@every_model
@pytest.mark.parametrize("name", WITH_ONE_MODEL)
def test_a_replaced_head_is_trained_and_used(name, make, device):
    learner, (x, y) = train_learner(create_learner(name, make), tasks=[0]), make_examples(150)
    head = learner.model[-1] = nn.Linear(learner.model[-1].in_features, 4).to(device)
    before = head.weight.detach().clone()
    learner.observe(x, np.where(y == 0, 3, y), 1)
    # GDumb's buffer has as many of these inputs under their old label.
    assert np.mean(learner.predict(x[y == 0]) == 3) > (0.2 if name == "gdumb" else 0.5)
    assert torch.equal(head.weight, before) == (name == "scr")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", LEARNERS)
def test_the_callers_gradient_mode_changes_nothing(name, mode):
    learner = create_learner(name, make_mlp)
    with mode():
        train_learner(learner, 12, [0])
    plain = train_learner(create_learner(name, make_mlp), 12, [0])
    assert_same(
        train_learner(learner, 12, [1]).state_dict(), train_learner(plain, 12, [1]).state_dict()
    )


@pytest.mark.parametrize("name", ["online", "er", "gem"])
def test_the_callers_autocast_and_random_state_stay_out(name):
    learner = create_learner(name, make_batch_norm_model)
    before = torch.get_rng_state()
    with torch.autocast("cpu"):
        train_learner(learner)
    assert torch.equal(torch.get_rng_state(), before)
    assert_same(
        learner.state_dict(),
        train_learner(create_learner(name, make_batch_norm_model)).state_dict(),
    )


@pytest.mark.parametrize("name", [n for n in WITH_ONE_MODEL if n not in WITH_FEATURES])
def test_a_model_with_nothing_to_train_still_predicts(name):
    learner = train_learner(
        create_learner(name, lambda: nn.Sequential(nn.Flatten(), nn.AdaptiveMaxPool1d(3))), 12
    )
    assert learner.predict(np.arange(72.0).reshape(1, *SHAPE)).tolist() == [2]


@pytest.mark.parametrize("backend", ["fused", "autograd"])
def test_after_a_divergence_nothing_is_predicted_or_stored(backend):
    learner, (x, y) = learners.CAML(make_mlp(), lr=1e30, backend=backend), make_examples(9)
    with pytest.raises(DivergedError):
        learner.observe(x, y)
    for use in (partial(learner.predict, x), partial(learner.observe, x, y), learner.state_dict):
        with pytest.raises(DivergedError, match="at example"):
            use()


def test_weights_that_the_last_step_spoiled_are_neither_used_nor_stored():
    learner, (x, _) = learners.Online(make_mlp(), lr=1e38), make_examples(1)
    learner.observe(1e3 * x, (learner.predict(x) + 1) % 3)
    for use in (partial(learner.predict, x), learner.state_dict):
        with pytest.raises(DivergedError, match="non-finite"):
            use()


@pytest.mark.parametrize("name", ["er", "mer"])
def test_two_threads_lose_no_example(name, monkeypatch):
    learner, (x, y) = create_learner(name, make_mlp), make_examples(28)
    real_update = type(learner).update_weights

    def update_after_yield(*arguments):
        threading.Event().wait(0.001)  # hands over to the other thread
        real_update(*arguments)

    monkeypatch.setattr(type(learner), "update_weights", update_after_yield)
    threads = [threading.Thread(target=learner.observe, args=(x[i::2], y[i::2])) for i in (0, 1)]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    kept = torch.as_tensor(learner.buffer.get_state()["inputs"]).numpy(force=True)
    assert sorted(kept[:, 0, 0, 0]) == sorted(x[:, 0, 0, 0])


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (MLP((8,), 3), (8,)),
        (MLP((1, 4, 4), 3), (1, 4, 4)),
        (CNN((1, 8, 8), 3), (1, 8, 8)),
        (nn.Sequential(nn.Linear(8, 3), nn.Tanh()), (8,)),
        (make_batch_norm_model(), SHAPE),
    ],
)
def test_one_example_gets_one_label_before_any_learning(model, shape):
    x = np.random.default_rng(0).normal(size=(2, *shape))
    learner = learners.Online(model)
    assert learner.predict(x[0]).shape == ()
    assert learner.predict(x[0]) == learner.predict(x)[0]


def test_inputs_and_labels_come_in_any_type():
    x, y = map(torch.tensor, make_examples(20))
    plain, other = create_learner("mer", make_mlp), create_learner("mer", make_mlp)
    plain.observe(x.bfloat16().float().numpy(), y.numpy())
    other.observe(x.bfloat16(), y.float()[:, None])
    assert_same(plain.state_dict(), other.state_dict())


@pytest.mark.parametrize("wrap", [lambda logits: (logits, 0), lambda logits: {"out": logits}])
def test_a_model_that_returns_more_than_logits_is_named(wrap):
    model = make_mlp()
    model.register_forward_hook(lambda _, __, logits: wrap(logits))
    with pytest.raises(InputError, match="must return one tensor"):
        learners.Online(model).observe(*make_examples(2))


def test_a_layer_that_is_frozen_for_a_while_keeps_its_fisher():
    learner = train_learner(create_learner("ewc", make_mlp))
    before = [fisher.clone() for fisher in learner.fisher]
    for trains in (False, True):
        learner.model.requires_grad_(trains)
        learner.predict(make_examples(1)[0])
    assert before[0].any() and all(map(torch.equal, before, learner.fisher))


def test_the_average_follows_loaded_weights_and_survives_a_hook():
    trained, learner, (x, y) = (
        train_learner(create_learner("mer", make_mlp), 60),
        create_learner("caml_plus", make_mlp),
        make_examples(50, 7),
    )
    learner.model.load_state_dict(trained.model.state_dict())
    assert np.mean(learner.predict(x) == y) > 0.9
    train_learner(learner).model[1].register_forward_hook(lambda *_: None)
    assert np.mean(train_learner(learner).predict(x) == y) > 0.9


@pytest.mark.parametrize("name", ["mer", "two_speed"])
def test_a_head_too_small_for_the_buffer_is_refused(name, device):
    learner = train_learner(create_learner(name, make_mlp))
    learner.model[-1] = nn.Linear(24, 2).to(device)
    with pytest.raises(InputError, match="too few for the buffer"):
        learner.observe(make_examples(1)[0], [0])


def test_la_maml_learns_a_last_short_window():
    learner, (x, y) = create_learner("la_maml", make_mlp), make_examples(4)
    before = learner.compute_outputs(x)
    learner.observe(x, y)
    learner.flush()
    assert (learner.compute_outputs(x) - before)[range(4), y].mean() > 0
