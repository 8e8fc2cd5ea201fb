import numpy as np
import pytest
import torch
from glyphs import TINY_META
from torch import nn

from caml.models.heads import Head
from caml.representation.dual import BLOCK_SIZE
from caml.representation.head_batch import HeadBatch
from caml.representation.meta_test import EncodedPool, MetaTest, Trial


def make_pool(features):
    return EncodedPool(features, list(np.arange(len(features)).reshape(-1, 4)), None)


@pytest.mark.parametrize("order", ["online", "iid"])
def test_the_meta_test_distinguishes_generalisation_from_memorisation(order):
    test = MetaTest(drawings=2)
    one_feature_a_class = make_pool(3 * torch.eye(8).repeat_interleave(4, 0))
    assert test.run_trials(one_feature_a_class, [Trial(0, 0.003)], order, [4, 8])[0].tolist() == [
        [1, 1],
        [1, 1],
    ]
    one_feature_a_drawing = make_pool(3 * torch.eye(32))
    assert test.run_trials(one_feature_a_drawing, [Trial(0, 0.003)], order, [4, 8])[0].tolist() == [
        [1, 1 / 4],
        [1, 1 / 8],
    ]


def test_overlapping_features_forget_online_but_not_under_iid():
    shared = make_pool(torch.eye(8).repeat_interleave(4, 0) + 0.5)
    test = MetaTest(drawings=3, rates=[1.0, 1e-4], classes=8)
    online, iid = (
        test.run_trials(shared, [Trial(0, 0.5)], order, [8])[0][0, 0] for order in ("online", "iid")
    )
    assert online < 0.7 < iid
    assert test.tune_lr(shared, "online") == (1e-4, 1)


def test_the_authors_protocol_starts_from_the_learned_hidden_layer():
    """That layer ignores a large shared feature, on which a random one forgets."""
    features = torch.cat([torch.eye(8).repeat_interleave(4, 0), torch.full((32, 1), 10.0)], 1)
    weight = 10 * torch.cat([torch.eye(8).repeat(128, 1), torch.zeros(1024, 1)], 1)
    layer, accuracies = Head([weight.clone()], [torch.full((1024,), -1.0)]), []
    for keep in (None, False):
        test = MetaTest("two_layer", drawings=3, protocol="authors", keep_hidden_layer=keep)
        pool = make_pool(features)._replace(hidden_layer=layer if test.keep_hidden_layer else None)
        accuracies.append(test.run_trials(pool, [Trial(0, 0.003)], "online", [8])[0][0, 1])
    assert accuracies[0] == 1 and accuracies[1] < 0.5
    assert torch.equal(layer.weights[0], weight)


def test_a_stored_encoder_is_meta_tested_with_its_hidden_layer(cli):
    settings = [o for o in TINY_META if not o.startswith(("model.features", "episode"))]
    first = cli.train("experiment=omniglot_paper", *settings)
    again = cli.train("experiment=omniglot_paper", *settings, f"encoder={first.path}")
    assert first.results["config"]["meta_test"]["keep_hidden_layer"]
    assert again.results["curves"] == first.results["curves"]
    assert "keep_hidden_layer=false" in cli.refuse(
        "learner=mrcl", *TINY_META, "meta_test.protocol=authors"
    )


def run_naive_steps(head, encoder, optimizer, lr, values, labels):
    tensors = [tensor.clone().requires_grad_() for tensor in head.tensors]
    kind = torch.optim.Adam if optimizer == "adam" else torch.optim.SGD
    head, steps = Head.from_tensors(tensors), kind([*tensors, *encoder.parameters()], lr)
    for x, y in zip(values, labels, strict=True):
        steps.zero_grad()
        nn.functional.cross_entropy(head(encoder(x)), y).backward()
        steps.step()
    return head(encoder(values)).detach()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("kind", ["linear", "two_layer"])
@pytest.mark.parametrize("fine_tunes", [False, True])
def test_batched_heads_equal_a_naive_loop_for_each(kind, optimizer, fine_tunes, device):
    torch.manual_seed(0)
    rates = [0.01] if fine_tunes else [0.01, 0.01, 0.003]
    encoder = nn.Linear(6, 6).to(device, torch.double) if fine_tunes else None
    values = torch.randn(30, 6).to(device, torch.double)
    rows, labels = (torch.randint(n, (len(rates), BLOCK_SIZE + 5)).to(device) for n in (30, 4))
    heads = [Head.create(kind, values, 4) for _ in rates]
    batch = HeadBatch(heads, rates, optimizer, encoder)
    for part in (slice(3), slice(3, None)):
        batch.apply_steps(values, rows[:, part], labels[:, part])
    for index, (head, lr) in enumerate(zip(heads, rates, strict=True)):
        examples = values[rows[index]], labels[index]
        expected = run_naive_steps(head, encoder or nn.Identity(), optimizer, lr, *examples)
        torch.testing.assert_close(
            batch.compute_logits(index, examples[0]), expected, atol=1e-5, rtol=0
        )


@pytest.mark.parametrize("order", ["online", "iid"])
def test_results_do_not_depend_on_the_batch_of_trials(order):
    torch.manual_seed(0)
    pool = make_pool((torch.eye(12).repeat_interleave(4, 0) + 0.2 * torch.rand(48, 12)).double())
    test, trials = (
        MetaTest("two_layer", drawings=2),
        [Trial(0, 0.003), Trial(1, 1e30), Trial(2, 0.01)],
    )
    together = test.run_trials(pool, trials, order, [4, 9])
    separate = np.vstack([test.run_trials(pool, [trial], order, [4, 9]) for trial in trials])
    assert together.tolist() == separate.tolist()
    assert together[0, -1, 0] > 0.4 > together[1, -1, 0]  # a divergence stays in its own head
