"""Tables whose rule changes: suddenly, gradually, or back and forth."""

from collections.abc import Callable

import numpy as np

Stream = tuple[np.ndarray, np.ndarray]
FEATURES = 10


def _concepts(rng: np.random.Generator, x: np.ndarray, count: int, kept: float) -> np.ndarray:
    """Each concept's label for each row. A concept keeps that share of 40 labelled regions."""
    centres = rng.normal(size=(40, 6))
    region = np.square(x[:, None, :6] - centres).sum(2).argmin(1)
    usual, changed = rng.integers(4, size=40), rng.integers(4, size=(count, 40))
    return np.where(rng.random((count, 40)) < kept, usual, changed)[:, region]


def _noisy(rng: np.random.Generator, labels: np.ndarray) -> np.ndarray:
    wrong = rng.random(len(labels)) < 0.05
    return np.where(wrong, rng.integers(labels.max() + 1, size=len(labels)), labels)


def sudden(rng: np.random.Generator, rows: int) -> Stream:
    """Four unrelated rules in turn."""
    x, time = rng.normal(size=(rows, FEATURES)), np.arange(rows)
    return x, _noisy(rng, _concepts(rng, x, 4, kept=0)[4 * time // rows, time])


def gradual(rng: np.random.Generator, rows: int) -> Stream:
    """A plane that turns half a circle."""
    x, angle = rng.normal(size=(rows, FEATURES)), np.linspace(0, np.pi, rows)
    start, end = rng.normal(size=(2, FEATURES))
    return x, _noisy(rng, (np.cos(angle) * (x @ start) + np.sin(angle) * (x @ end) > 0).astype(int))


def recurring(rng: np.random.Generator, rows: int) -> Stream:
    """Three rules that share most of their regions, and change every 1,000 rows."""
    x, time = rng.normal(size=(rows, FEATURES)), np.arange(rows)
    return x, _noisy(rng, _concepts(rng, x, 3, kept=0.7)[time // 1000 % 3, time])


def seasonal(rng: np.random.Generator, rows: int) -> Stream:
    """One rule, but the rows come from one of eight places, for 250 rows at a time."""
    indices = 1.5 * rng.normal(size=(8, FEATURES))[rng.integers(8, size=rows // 250 + 1)]
    x = rng.normal(size=(rows, FEATURES)) + indices.repeat(250, 0)[:rows]
    return x, _noisy(rng, _concepts(rng, x, 1, kept=1)[0])


STREAMS: dict[str, Callable[[np.random.Generator, int], Stream]] = {
    make.__name__: make for make in (sudden, gradual, recurring, seasonal)
}
