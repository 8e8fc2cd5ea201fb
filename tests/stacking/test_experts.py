"""Each expert against a naive computation."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from caml.stacking import combiner, linear, neighbours, trees
from caml.stacking.categories import CategoryStatistics
from caml.stacking.memory import RowMemory, Rows, sort_into_windows


def make_rows(row_count=300, width=5, class_count=3, seed=0):
    rng = np.random.default_rng(seed)
    classes = rng.integers(class_count, size=row_count)
    features = (rng.normal(size=(row_count, width)) + classes[:, None]).astype("f")
    return Rows(features, classes, np.ones(row_count), np.ones(row_count))


def build_tree(rows, min_split_size):
    options = 3, 4, min_split_size, 1, np.zeros(rows.features.shape[1])
    splits, leaves = trees.build_tree(rows, np.arange(len(rows.classes)), *options)
    return splits[None].copy(), leaves[None].copy()


def test_a_full_tree_returns_its_rows_labels_with_missing_values():
    rows = make_rows()
    rows.features[np.random.default_rng(0).random(rows.features.shape) < 0.1] = np.nan
    splits, leaves = build_tree(rows, min_split_size=2)
    means = trees.average_leaves(leaves, trees.find_leaves(splits, rows.features), 3)
    assert np.mean(means.argmax(1) == rows.classes) > 0.99


def test_a_leaf_is_the_weighted_mean_of_its_old_and_new_rows():
    rows = make_rows(90, class_count=2)._replace(weights=np.linspace(0.5, 2, 90))
    splits, leaves = build_tree(rows.select(slice(50)), min_split_size=15)
    nodes = trees.find_leaves(splits, rows.features)
    trees.update_leaves(leaves, nodes[50:], rows.select(slice(50, None)), 1.0)
    expected = [np.average(rows.classes, weights=rows.weights * (nodes[:, 0] == n)) for n in nodes]
    np.testing.assert_allclose(trees.average_leaves(leaves, nodes, 2)[:, 1], expected, atol=1e-12)


@pytest.mark.parametrize("width", [1, 4, 7])
def test_neighbours_in_each_window_equal_a_full_sort(width):
    rows, queries = make_rows(2000, width), make_rows(20, width, seed=1).features
    order, ends, _ = sort_into_windows(rows.classes, 3)
    expert = neighbours.Neighbours(6, width)
    expert.fit(rows.features, order, ends)
    squares = np.square(queries[:, None] - rows.features[order]).sum(2)
    distances = expert.search(queries)[1]
    for window, end in enumerate(ends):
        np.testing.assert_allclose(
            distances[:, window], np.sort(squares[:, :end])[:, :6], atol=2e-5
        )


def test_the_metric_shrinks_features_that_say_nothing():
    rng, expert = np.random.default_rng(0), neighbours.Neighbours(12, 4)
    features = rng.normal(size=(3000, 4)).astype("f")
    rows = Rows(
        features, (np.sin(4 * features[:, 2]) > 0).astype(int), np.ones(3000), np.ones(3000)
    )
    for start in range(500, 3000, 50):
        memory, block = rows.select(slice(start)), rows.select(slice(start, start + 50))
        expert.fit(memory.features, *sort_into_windows(memory.classes, 2)[:2])
        queries = expert.project(block.features)
        found = (part[:, -1].copy() for part in expert.search(queries))
        expert.update_metric(queries, *found, block, memory, 0.0)
    lengths = np.linalg.norm(expert.metric, axis=1)
    assert lengths[2] > 4 * np.delete(lengths, 2).max()


def test_the_linear_expert_is_discriminant_analysis():
    rows, model = make_rows(3000), linear.LinearModel(5, has_classes=True)
    model.fit(rows.features, rows, np.zeros(3000), 3)
    reference = LinearDiscriminantAnalysis(priors=np.ones(3) / 3).fit(rows.features, rows.classes)
    actual = softmax(model.compute_outputs(rows.features), 1)
    np.testing.assert_allclose(actual, reference.predict_proba(rows.features), atol=0.01)


def test_the_combiners_gradient_equals_finite_differences():
    rng, rows = np.random.default_rng(0), make_rows(20)._replace(weights=np.linspace(0, 2, 20))
    scores, weights = rng.normal(size=(20, 4, 3)), rng.normal(size=4)

    def compute_loss(weights):
        logs = log_softmax(np.einsum("nek,e->nk", scores, weights), 1)
        return -rows.weights @ logs[np.arange(20), rows.classes]

    outputs = softmax(np.einsum("nek,e->nk", scores, weights), 1)
    expected = [
        (compute_loss(weights + d) - compute_loss(weights - d)) / 2e-6 for d in 1e-6 * np.eye(4)
    ]
    np.testing.assert_allclose(
        combiner._compute_derivatives(scores, outputs, rows, 0.0)[0], expected, rtol=1e-5
    )


def test_category_scores_by_hand():
    statistics, inputs = CategoryStatistics([0]), np.float32([[1], [1], [1], [2]])
    statistics.add_rows(Rows(inputs, np.array([0, 0, 1, 1]), np.ones(4), np.ones(4)), 2)
    # Two rows of prior, which is (1/2, 1/2). The third category has not been learned.
    expected = np.log(2 * np.array([[3 / 5, 2 / 5], [1 / 3, 2 / 3], [1 / 2, 1 / 2]]))
    actual = statistics.compute_scores(np.float32([[1], [2], [900]]), has_classes=True)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_eviction_keeps_the_latest_rows_and_a_quota_of_each_class():
    memory, classes = RowMemory(1, capacity=40), np.repeat([0, 1], [30, 70])
    memory.add_rows(Rows(np.arange(100, dtype="f")[:, None], classes, np.ones(100), np.ones(100)))
    memory.evict_rows()
    assert memory.get_rows().features[:, 0].tolist() == [*range(20, 30), *range(70, 100)]


def test_every_window_of_a_sorted_stream_has_the_same_mix():
    classes = np.repeat([0, 1], [3000, 1000])
    order, ends, _ = sort_into_windows(classes, 2)
    np.testing.assert_allclose([classes[order[:end]].mean() for end in ends], 0.25, atol=0.002)
    assert {2999, 3999} <= set(order[: ends[0]].tolist())
