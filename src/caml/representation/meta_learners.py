"""Learners that fit a head to an episode's support set and differentiate through that fit."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from caml.data.episodes import Episode
from caml.errors import InputError, checked
from caml.models.encoders import encode_inputs
from caml.models.heads import (
    Head,
    HeadKind,
    build_mean_head,
    extract_hidden_layer,
    sample_kaiming_rows,
)
from caml.models.placement import list_batch_norms, override_module_attribute
from caml.representation.base import RepresentationLearner
from caml.representation.dual import run_online_sgd

IGNORED_LABEL = -1  # keeps the shapes static, which selecting the other rows would not


class InnerLoopLearner(RepresentationLearner):
    """Base class of the learners whose inner loop trains a head by SGD.

    Parameters
    ----------
    model : torch.nn.Module
        The encoder.
    inner_lr : float
        Learning rate of the inner loop.
    input_shape : tuple of int, default=(1, 28, 28)
        Shape of one example. A run supplies it. Only `learn_head` uses it.
    classes : int, default=964
        Number of meta-training classes. A run supplies it. Only `learn_head` uses it.
    head : {"linear", "two_layer"}, default="linear"
        A linear head starts at zero. A two-layer head has 1,024 hidden units and starts at random.
    learn_head : bool, default=False
        If False, each episode gets a new head. If True, as in the authors' code, one head over all
        `classes` is meta-learned too, and each episode reinitialises the output rows of its
        support classes.
    sharpness : float, default=1.0
        Factor on the adapted head's logits in the meta-loss. Above 1, the head only has to rank
        the classes correctly, so the inner loop can take small steps.
    first_order : bool, default=False
        If True, the inner loop's gradients count as constants in the meta-gradient, which then
        reaches the encoder only through the queries.
    redraw_rows : bool, default=True
        With `learn_head`. If False, no row is reinitialised, and every episode uses the head's
        first rows, as the authors' MAML does.
    **settings
        The parameters of `RepresentationLearner`.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        inner_lr: PositiveFloat,
        input_shape: tuple[int, ...] = (1, 28, 28),
        classes: PositiveInt = 964,
        head: HeadKind = "linear",
        learn_head: bool = False,
        sharpness: PositiveFloat = 1.0,
        first_order: bool = False,
        redraw_rows: bool = True,
        **settings: Any,
    ) -> None:
        super().__init__(model, **settings)
        self.inner_lr, self.head_kind, self.sharpness = inner_lr, head, sharpness
        self.first_order, self.redraw_rows = first_order, redraw_rows
        self.head = nn.ParameterList()
        if learn_head:
            features = encode_inputs(model, [torch.zeros(1, *input_shape)])
            self.head.extend(map(nn.Parameter, Head.create(head, features, classes).tensors))

    def get_hidden_layer(self) -> Head | None:
        return extract_hidden_layer(list(self.head))

    def encode_episode(self, episode: Episode) -> tuple[Tensor, Tensor]:
        """Return the features of the support set and of the queries."""
        support, encode = episode.support, partial(self.forward_with_autocast, self.encoder)
        if not self.first_order:
            features = encode(episode.inputs)
            return features[:support], features[support:]
        with torch.no_grad():
            support_features = encode(episode.inputs[:support])
        return support_features, encode(episode.inputs[support:])

    def apply_inner_step(self, tensors: list[Tensor], loss: Tensor) -> list[Tensor]:
        gradients = torch.autograd.grad(
            loss, tensors, create_graph=not self.first_order, materialize_grads=True
        )
        return [t.add(g, alpha=-self.inner_lr) for t, g in zip(tensors, gradients, strict=True)]

    def compute_query_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the mean over the queries whose label is not `IGNORED_LABEL`."""
        return cross_entropy(self.sharpness * logits, labels, ignore_index=IGNORED_LABEL)

    def create_initial_head(self, episode: Episode, features: Tensor) -> tuple[Head, Tensor]:
        """Return the inner loop's initial head, and the episode's labels as its output indices."""
        if not self.head:
            return Head.create(self.head_kind, features, len(episode.classes)), episode.labels
        head, labels = Head.from_tensors(list(self.head)), episode.classes[episode.labels]
        if not self.redraw_rows:
            return head, episode.labels
        if self.training:
            rows, weight = episode.classes[: episode.ways].sort().values, head.weights[-1]
            weight.data[rows] = sample_kaiming_rows(episode.ways, weight.shape[1], weight)
        return head, labels


class OnlineLoopLearner(InnerLoopLearner):
    """Base class of the learners whose inner loop takes a step on each support example.

    Parameters
    ----------
    model : torch.nn.Module
        The encoder.
    persistent_head : bool, default=False
        With `learn_head`. If True, as in the authors' code, the classes arrive in shuffled passes,
        and the head keeps each episode's inner steps until it is reinitialised for the next pass.
        An episode's other classes are then among those that the pass has had so far.
    **settings
        The parameters of `InnerLoopLearner` and `RepresentationLearner`.
    """

    @checked
    def __init__(self, model: nn.Module, persistent_head: bool = False, **settings: Any) -> None:
        super().__init__(model, **settings)
        if persistent_head and not (self.head and self.redraw_rows):
            raise InputError("learner.persistent_head needs learner.learn_head and .redraw_rows")
        self.persistent_head = persistent_head
        self._support_set: tuple[Tensor, Tensor] | None = None  # of the last episode

    def create_initial_head(self, episode: Episode, features: Tensor) -> tuple[Head, Tensor]:
        persists = self.persistent_head and self.training
        if persists and episode.starts_pass:
            new_head = Head.create(self.head_kind, features, len(self.head[-1]))
            torch._foreach_copy_([tensor.data for tensor in self.head], new_head.tensors)
        head, labels = super().create_initial_head(episode, features)
        if persists:
            self._support_set = features.detach().to(self.head[0]), labels[: episode.support]
        return head, labels

    def optimizer_step(self, *arguments: Any, **keywords: Any) -> None:
        """A persistent head then takes the inner steps, on the features before the update."""
        super().optimizer_step(*arguments, **keywords)
        if self._support_set:
            with torch.no_grad():
                head = Head.from_tensors(list(self.head))
                run_online_sgd(head, *self._support_set, self.inner_lr).fold_updates(in_place=True)
            self._support_set = None


class MRCL(OnlineLoopLearner):
    """Learns features on which a head learns one class after another without forgetting.

    This is Algorithm 2 of Javed et al. (2019), or with `truncation` their Algorithm 4.

    Parameters
    ----------
    model : torch.nn.Module
        The encoder.
    truncation : int or None, default=None
        Number of inner steps after which the graph is cut and the loss on the classes seen so far
        is added. None differentiates through all the steps.
    inner_lr : float, default=0.7
        Learning rate of the inner loop, which takes one step on each support example.
    **settings
        The parameters of `OnlineLoopLearner` and its bases.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        truncation: PositiveInt | None = None,
        inner_lr: PositiveFloat = 0.7,
        **settings: Any,
    ) -> None:
        super().__init__(model, inner_lr=inner_lr, **settings)
        self.truncation = truncation

    def compute_meta_loss(self, episode: Episode) -> Tensor:
        features, query_features = self.encode_episode(episode)
        head, labels = self.create_initial_head(episode, features)
        support, order = episode.support, episode.labels  # labels count up in order of arrival
        length, loss = self.truncation or support, features.new_zeros(())
        for start in range(0, support, length):
            stop = min(start + length, support)
            adapted = run_online_sgd(
                head, features[start:stop], labels[start:stop], self.inner_lr, self.first_order
            )
            # The classes of the support set that have not arrived yet are not scored.
            is_later = (order[support:] > order[stop - 1]) & (order[support:] < episode.ways)
            targets = labels[support:].masked_fill(is_later, IGNORED_LABEL)
            loss = loss + self.compute_query_loss(adapted(query_features), targets)
            if stop < support:
                with torch.no_grad():
                    head = adapted.fold_updates()
        return loss


class MAML(InnerLoopLearner):
    """Learns features on which a head adapts in a few steps on the whole support set.

    This is Algorithm 1 of Javed et al. (2019).

    Parameters
    ----------
    model : torch.nn.Module
        The encoder.
    inner_steps : int, default=5
        Number of steps of the inner loop, each on the mean loss of the support set.
    inner_lr : float, default=32.0
        Learning rate of the inner loop.
    **settings
        The parameters of `InnerLoopLearner` and `RepresentationLearner`.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        inner_steps: PositiveInt = 5,
        inner_lr: PositiveFloat = 32.0,
        **settings: Any,
    ) -> None:
        super().__init__(model, inner_lr=inner_lr, **settings)
        self.inner_steps = inner_steps

    def compute_meta_loss(self, episode: Episode) -> Tensor:
        features, query_features = self.encode_episode(episode)
        head, labels = self.create_initial_head(episode, features)
        tensors, support = [tensor.requires_grad_() for tensor in head.tensors], episode.support
        for _ in range(self.inner_steps):
            loss = cross_entropy(head(features), labels[:support])
            tensors = self.apply_inner_step(tensors, loss)
            head = Head.from_tensors(tensors)
        return self.compute_query_loss(head(query_features), labels[support:])


class MRCLInitialisation(OnlineLoopLearner):
    """MRCL with an inner loop that trains the encoder too (Figure 2 of Javed et al., 2019).

    Parameters
    ----------
    model : torch.nn.Module
        The encoder, whose weights are meta-learned as an initialisation.
    frozen_at_test : bool, default=False
        If True, only the head learns during the meta-test. If False, the encoder learns too.
    inner_lr : float, default=0.01
        Learning rate of the inner loop, which takes one step on each support example.
    **settings
        The parameters of `OnlineLoopLearner` and its bases. Only the head persists.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        frozen_at_test: bool = False,
        inner_lr: PositiveFloat = 0.01,
        **settings: Any,
    ) -> None:
        super().__init__(model, inner_lr=inner_lr, **settings)
        self.fine_tunes_encoder = not frozen_at_test

    def compute_meta_loss(self, episode: Episode) -> Tensor:
        inputs, support = episode.inputs, episode.support
        weights = {name: w for name, w in self.encoder.named_parameters() if w.requires_grad}

        def compute_logits(tensors: list[Tensor], x: Tensor) -> Tensor:
            features = functional_call(self.encoder, dict(zip(weights, tensors, strict=False)), x)
            return Head.from_tensors(tensors[len(weights) :])(features)

        with _use_episode_statistics(self.encoder, inputs):
            with torch.no_grad():
                first_features = self.encoder(inputs[: support if self.persistent_head else 1])
            head, labels = self.create_initial_head(episode, first_features)
            tensors = [*weights.values(), *(tensor.requires_grad_() for tensor in head.tensors)]
            for x, y in zip(inputs[:support].split(1), labels[:support].split(1), strict=True):
                loss = cross_entropy(compute_logits(tensors, x), y)
                tensors = self.apply_inner_step(tensors, loss)
            logits = compute_logits(tensors, inputs[support:])
        return self.compute_query_loss(logits, labels[support:])


class Prototypes(RepresentationLearner):
    """Learns features for a head of class means, which does not depend on the order of arrival.

    This is the objective of prototypical networks (Snell et al., 2017).

    Parameters
    ----------
    model : torch.nn.Module
        The encoder.
    variance : float, default=1.0
        Variance of the Gaussian around each class mean, in squared feature units.
    lr : float, default=0.006
        Peak learning rate of the optimiser.
    weight_decay : float, default=0.2
        Weight decay of the optimiser.
    **settings
        The other parameters of `RepresentationLearner`.
    """

    @checked
    def __init__(
        self,
        model: nn.Module,
        variance: PositiveFloat = 1.0,
        lr: PositiveFloat = 0.006,
        weight_decay: NonNegativeFloat = 0.2,
        **settings: Any,
    ) -> None:
        super().__init__(model, lr=lr, weight_decay=weight_decay, **settings)
        self.variance = variance

    def compute_meta_loss(self, episode: Episode) -> Tensor:
        features = self.forward_with_autocast(self.encoder, episode.inputs)
        labels, support, ways = episode.labels, episode.support, episode.ways
        head = build_mean_head(features[:support], labels[:support], ways)
        targets = labels[support:].masked_fill(labels[support:] >= ways, IGNORED_LABEL)
        logits = head(features[support:]) / self.variance
        return cross_entropy(logits, targets, ignore_index=IGNORED_LABEL)


@contextmanager
def _use_episode_statistics(encoder: nn.Module, inputs: Tensor) -> Iterator[None]:
    """Make batch norm use the statistics of `inputs`, because a single example has none."""
    statistics: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def normalise_output(layer: Any, arguments: tuple[Tensor], output: Tensor) -> Tensor:
        x = arguments[0].movedim(1, -1)
        if layer not in statistics:
            statistics[layer] = torch.var_mean(x.flatten(0, -2), 0, correction=0)
            return output
        variance, mean = statistics[layer]
        x = (x - mean) * (variance + layer.eps).rsqrt()
        return (x * layer.weight + layer.bias if layer.affine else x).movedim(-1, 1)

    layers = [layer for layer in list_batch_norms(encoder) if layer.training]
    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.register_forward_hook(normalise_output))
        if layers:
            encoder(inputs)
        stack.enter_context(override_module_attribute(encoder.modules()))
        yield
