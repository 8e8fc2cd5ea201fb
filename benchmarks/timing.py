import time
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import nn

Rows = Iterator[Sequence[str]]
Measure = Callable[[], float]
ROUNDS = 3


def seconds(work: Callable[..., object], *arguments: object, repeats: int = 1) -> float:
    """The quickest of the repeats."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - started)
    return min(times)


def in_turns(measure: Measure, reference: Measure) -> tuple[float, float]:
    """Both times, from the round with the median ratio.

    A shared machine's speed can halve within seconds, so the reference is taken just before and
    after each round.
    """
    pairs, after = [], reference()
    for _ in range(ROUNDS):
        before, cost, after = after, measure(), reference()
        pairs.append((cost, (before + after) / 2))
    return sorted(pairs, key=lambda pair: pair[0] / pair[1])[ROUNDS // 2]


def bare_step(model: nn.Module, shape: tuple[int, ...], steps: int = 300) -> Measure:
    """Measures the seconds of one plain autograd SGD step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    inputs, labels = torch.rand(steps, 1, *shape), torch.randint(10, (steps, 1))

    def train() -> None:
        for x, y in zip(inputs, labels, strict=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    return lambda: seconds(train, repeats=2) / steps
