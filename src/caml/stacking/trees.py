"""Compiled loops of extremely randomised trees (Geurts et al., 2006).

A node's `splits` are its feature, its threshold and the first of its two children. A leaf is its
own child, with an infinite threshold. A missing value goes to the first child.

A leaf keeps only the two largest entries of its mean target vector, so its size does not depend on
the number of classes.
"""

import numpy as np

from caml.stacking.arithmetic import compile_kernel
from caml.stacking.memory import Rows

FEATURE, THRESHOLD, CHILD = range(3)
FIRST_CLASS, FIRST_MEAN, SECOND_CLASS, SECOND_MEAN, WEIGHT = range(5)
MAX_DEPTH = 40
MAX_SCORED_ROWS = 96  # a larger node chooses its split on a sample of its rows
MIN_IMPORTANT_ROWS = 20  # a smaller node's gain is mostly chance


@compile_kernel
def build_tree(
    rows: Rows,
    indices: np.ndarray,
    output_count: int,
    candidate_count: int,
    min_split_size: int,
    seed: int,
    importances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the splits and leaves. It reorders `indices`, and adds each gain to `importances`."""
    features, classes, values, weights = rows
    splits, leaves = np.zeros((2 * len(indices), 3), np.float32), np.zeros((2 * len(indices), 5))
    starts, stops = np.zeros(len(splits), np.int64), np.full(len(splits), len(indices))
    depths, present = np.zeros(len(splits), np.int64), np.zeros(output_count, np.int64)
    totals, upper_totals = np.zeros(output_count), np.zeros(output_count)
    visits = np.full(output_count, -1)
    node, node_count, state = 0, 1, np.uint64(seed)
    while node < node_count:
        start, size = starts[node], stops[node] - starts[node]
        is_leaf = size < min_split_size or depths[node] == MAX_DEPTH
        # `step` samples the rows. A node that looks pure in the sample is checked whole.
        step, is_pure = max(1, size // MAX_SCORED_ROWS), True
        for position in range(start + 1, start + size):
            row, first = indices[position], indices[start]
            if classes[row] != classes[first] or values[row] != values[first]:
                is_pure = False
                break
        present_count, total_weight = 0, 0.0
        for position in range(start, start + size, step):
            row = indices[position]
            if visits[classes[row]] != node:
                visits[classes[row]], totals[classes[row]] = node, 0
                present[present_count] = classes[row]
                present_count += 1
            totals[classes[row]] += weights[row] * values[row]
            total_weight += weights[row]

        best_gain, best_feature, best_threshold, tried = -1.0, -1, np.float32(0), 0
        for _ in range(0 if is_leaf or is_pure else 4 * candidate_count + 8):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            feature, threshold = _draw_split(features, indices, start, size, state)
            if np.isnan(threshold):
                continue
            for index in range(present_count):
                upper_totals[present[index]] = 0
            upper_weight = 0.0
            for position in range(start, start + size, step):
                row = np.uint64(indices[np.uint64(position)])
                weight = weights[row] * (features[row, np.uint64(feature)] > threshold)
                upper_totals[np.uint64(classes[row])] += weight * values[row]
                upper_weight += weight
            gain, fraction = 0.0, upper_weight / total_weight
            if 1e-9 < fraction < 1 - 1e-9:  # the decrease of the squared error, or Gini impurity
                for index in range(present_count):
                    gain += (upper_totals[present[index]] - fraction * totals[present[index]]) ** 2
                gain /= upper_weight * (1 - fraction)
            if gain > best_gain:
                best_gain, best_feature, best_threshold = gain, feature, threshold
            tried += 1
            if tried == min(candidate_count, size):
                break

        if best_feature < 0:
            splits[node, THRESHOLD], splits[node, CHILD] = np.inf, node
            leaves[node, WEIGHT] = total_weight * step
            for index in range(present_count):
                _offer_mean(
                    leaves, node, present[index], totals[present[index]] / total_weight, index
                )
        else:
            middle = start
            for position in range(start, start + size):
                row = indices[position]
                indices[position], indices[middle] = indices[middle], row
                middle += not features[row, best_feature] > best_threshold
            importances[best_feature] += best_gain * step * (size >= MIN_IMPORTANT_ROWS)
            splits[node, FEATURE], splits[node, THRESHOLD] = best_feature, best_threshold
            splits[node, CHILD] = node_count
            starts[node_count], stops[node_count] = start, middle
            starts[node_count + 1], stops[node_count + 1] = middle, start + size
            depths[node_count] = depths[node_count + 1] = depths[node] + 1
            node_count += 2
        node += 1
    return splits[:node_count], leaves[:node_count]


@compile_kernel
def find_leaves(splits: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Each row's leaf in each tree. All descend level by level, so that their loads overlap."""
    nodes = np.zeros((len(features), len(splits)), np.uint32)
    active = np.empty(len(features), np.uint32)
    for tree in range(len(splits)):
        active_count = np.int64(len(features))
        for row in range(active_count):
            active[row] = row
        while active_count:
            count = np.uint64(0)
            for index in range(active_count):
                row = active[index]
                node = nodes[row, tree]
                value = features[row, np.uint32(splits[tree, node, FEATURE])]
                child = np.uint32(splits[tree, node, CHILD])
                nodes[row, tree] = child + np.uint32(value > splits[tree, node, THRESHOLD])
                active[count] = row
                count += np.uint64(child != node)
            active_count = np.int64(count)
    return nodes


@compile_kernel
def average_leaves(leaves: np.ndarray, nodes: np.ndarray, output_count: int) -> np.ndarray:
    means = np.zeros((len(nodes), output_count))
    for row in range(len(nodes)):
        for tree in range(len(leaves)):
            node = nodes[row, tree]
            means[row, int(leaves[tree, node, FIRST_CLASS])] += leaves[tree, node, FIRST_MEAN]
            means[row, int(leaves[tree, node, SECOND_CLASS])] += leaves[tree, node, SECOND_MEAN]
    return means / len(leaves)


@compile_kernel
def update_leaves(leaves: np.ndarray, nodes: np.ndarray, rows: Rows, max_step: float) -> None:
    """Add the `rows` to the running means of their leaves. A mean moves by `max_step` at most."""
    for row, label in enumerate(rows.classes):
        for tree in range(len(leaves)):
            leaf = leaves[tree, nodes[row, tree]]
            leaf[WEIGHT] += rows.weights[row]
            rate = rows.weights[row] / leaf[WEIGHT]
            is_first = leaf[FIRST_CLASS] == label
            step = rows.values[row] * is_first - leaf[FIRST_MEAN]
            leaf[FIRST_MEAN] += rate * min(max(step, -max_step), max_step)
            leaf[SECOND_MEAN] *= 1 - rate
            if not is_first:
                mean = rate + leaf[SECOND_MEAN] * (leaf[SECOND_CLASS] == label)
                _offer_mean(leaves[tree], nodes[row, tree], label, mean, 1)


@compile_kernel
def _offer_mean(leaves: np.ndarray, node: int, label: int, mean: float, kept_count: int) -> None:
    """Keep the class if its `mean` is among the leaf's two largest."""
    if not kept_count or mean > leaves[node, FIRST_MEAN]:
        leaves[node, SECOND_CLASS] = leaves[node, FIRST_CLASS]
        leaves[node, SECOND_MEAN] = leaves[node, FIRST_MEAN]
        leaves[node, FIRST_CLASS], leaves[node, FIRST_MEAN] = label, mean
    elif mean > leaves[node, SECOND_MEAN]:
        leaves[node, SECOND_CLASS], leaves[node, SECOND_MEAN] = label, mean


@compile_kernel
def _draw_split(
    features: np.ndarray, indices: np.ndarray, start: int, size: int, bits: np.uint64
) -> tuple[int, np.float32]:
    """A random feature, and a threshold between two random rows' values; NaN if they are equal."""
    bits ^= bits >> np.uint64(32)
    feature = np.int64(np.uint16(bits)) * features.shape[1] >> 16
    first = np.int64(np.uint16(bits >> np.uint64(16))) * size >> 16
    offset = np.int64(np.uint16(bits >> np.uint64(32))) * size >> 16
    one = features[indices[start + first], feature]
    for _ in range(min(size, 8)):
        other = features[indices[start + offset], feature]
        if np.isnan(one) != np.isnan(other):
            return feature, np.float32(-np.inf)  # separates the missing values
        if one < other or other < one:
            fraction = np.int64(bits >> np.uint64(48)) / 65536
            threshold = np.float32(fraction * one + (1 - fraction) * other)
            is_between = min(one, other) <= threshold < max(one, other)
            return feature, threshold if is_between else min(one, other)
        offset = (offset + 1) * (offset + 1 < size)
    return feature, np.float32(np.nan)
