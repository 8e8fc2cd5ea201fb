"""A model, a priority scheme, learners and a metric of your own. Use them with --config-dir."""

from math import prod

import numpy as np
import torch
from torch import nn
from torch.nn.functional import normalize

from caml.evaluation.metrics import Metric
from caml.learners import ReplayLearner
from caml.replay import Priority
from caml.representation import RepresentationLearner


class TanhNet(nn.Sequential):
    # `input_shape` and `classes` come from the data, `hidden` from the YAML file.
    def __init__(self, input_shape, classes, hidden):
        super().__init__(
            nn.Flatten(),
            nn.Linear(prod(input_shape), hidden),
            nn.Tanh(),
            nn.Linear(hidden, classes),
        )


class Uncertain(Priority):
    """Favours entries whose right answer has a probability near one half."""

    def score(self, losses, age):
        return -np.abs(np.exp(-losses) - 0.5)


class OneReplay(ReplayLearner):
    """A step on the incoming example, then one on a random entry."""

    def __init__(self, model, lr, **settings):
        super().__init__(model, **settings)
        self.lr = lr
        self.backend_name = "auto"  # plain steps can take the fused path

    def update_weights(self, backend):
        for _ in self.iterate_passes(1):
            losses = backend.apply_steps(self.sample_batch(1), self.lr)
            self.require_finite(losses.sum())
        self.buffer.offer_incoming(self.example_count, self.rng)


class Agreeing(ReplayLearner):
    """Steps only on the weights whose gradients for the new and for the old examples agree."""

    def __init__(self, model, lr, entries, **settings):
        super().__init__(model, **settings)
        self.lr, self.entries = lr, entries

    def update_weights(self, backend):
        for _ in self.iterate_passes(1):
            batch = self.sample_batch(self.entries)
            new = old = self.compute_loss_gradients(batch, slice(batch.incoming_count))
            if len(self.buffer):
                old = self.compute_loss_gradients(batch, slice(batch.incoming_count, None))
            gradients = [(a + b) * (a * b >= 0) for a, b in zip(new, old, strict=True)]
            backend.apply_gradients(gradients, self.lr)
        self.buffer.offer_incoming(self.example_count, self.rng)


class Contrastive(ReplayLearner):
    """Trains features by a supervised contrastive loss, and predicts the nearest class mean."""

    def __init__(self, model, lr, temperature, **settings):
        super().__init__(model, **settings)
        self.lr, self.temperature = lr, temperature

    def update_weights(self, backend):
        batch = self.sample_batch(32)
        features = normalize(backend.forward_features(batch.inputs))
        is_other = ~torch.eye(len(features), dtype=torch.bool, device=features.device)
        is_positive = (batch.targets[:, None] == batch.targets) & is_other
        similarities = (features @ features.T / self.temperature).masked_fill(~is_other, -1e9)
        losses = -(similarities.log_softmax(1) * is_positive).sum(1) / is_positive.sum(1).clamp(1)
        self.require_finite(losses.mean())
        backend.apply_gradients(backend.compute_gradients(losses.mean()), self.lr)
        self.buffer.offer_incoming(self.example_count, self.rng)

    def prepare_evaluation(self):
        """The head's rows become the unit-length class means of the buffer's features."""
        if len(self.buffer):
            entries, head = self.buffer.get_examples(), self.model.get_classifier()
            features = normalize(self.autograd.forward_features(entries.inputs, training=False))
            head.weight.copy_(
                normalize(head.weight.zero_().index_add(0, entries.targets, features))
            )
            head.bias.zero_()


class Matching(RepresentationLearner):
    """Each query attends to the support images, and should pick those of its own class."""

    def compute_meta_loss(self, episode):
        features, labels = self.forward_with_autocast(self.encoder, episode.inputs), episode.labels
        support, queries = slice(episode.support), slice(episode.support, None)
        attention = (features[queries] @ features[support].T).softmax(1)
        correct = (attention * (labels[queries, None] == labels[support])).sum(1)
        return -correct.clamp(min=1e-9).log().mean()


class WorstTask(Metric):
    """The final accuracy on the task that is retained least."""

    title = "worst task"

    def measure(self, outcome):
        return min(outcome.accuracy[-1, outcome.tested], default=None)
