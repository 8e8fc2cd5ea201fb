"""The keys of the examples that a run has read, by which it recognises them in later data.

Equal images are one example. Equal rows may be two, because rows of few distinct values repeat by
chance. So rows match where they repeat a long sequence, or where more of them are equal than the
data's own rate of duplicates explains. Neither counts where the same inputs also recur with other
labels, as when one list of shops or customers is observed again.
"""

from array import array
from typing import Any, Self

import numpy as np
import torch
from scipy.special import bdtrc

from caml.compiling import compile_with_cache
from caml.io.tables.row_keys import DISTINCTIVE_FLAG, LABEL_BITS

NO_MATCH = -1
NO_LABEL = 0  # in a key's label bits. A label that arrives later is no other label.
WINDOW_LENGTHS = (8, 16, 32, 64)
MAX_WINDOW_DUPLICATE_RATE = 1e-3
SIGNIFICANCE = 1e-3
MAX_RELABELLED_FRACTION = 0.02
CONTEXT_LENGTH = 500  # rows beside a matching sequence in which other labels are looked for
MAX_RARE_COUNT = 3  # a key that occurs more often is a common value, and no copy
MIN_DISTINCT_KEYS = 20  # to tell copies of a data set from rows that repeat


class ExampleLog:
    """Examples in the order of their sources, each with a flag for whether it was learned."""

    def __init__(self) -> None:
        self._keys, self._is_learned = array("q"), bytearray()  # appending is amortised O(1)

    def __len__(self) -> int:
        """Return the number of learned examples."""
        return self._is_learned.count(1)

    def match_keys(self, keys: np.ndarray, are_images: bool) -> np.ndarray:
        """Return for each of `keys` the index of the same example in the log, or `NO_MATCH`."""
        logged_keys, is_learned = self._get_arrays()
        if not (len(keys) and len(logged_keys)):
            return np.full(len(keys), NO_MATCH)
        # Of equal examples, a learned one is found first.
        order = np.lexsort((~is_learned, logged_keys))
        if are_images:
            return _search_keys(logged_keys, order, keys)
        indices, chance = _match_sequences(logged_keys, keys), _estimate_duplicate_rate(logged_keys)
        has_duplicates = chance or _estimate_duplicate_rate(keys)
        if not has_duplicates:
            rows = np.flatnonzero(keys & DISTINCTIVE_FLAG)
            indices[rows] = _search_keys(logged_keys, order, keys[rows])
        rows, order = np.flatnonzero(indices == NO_MATCH), order[~np.isin(order, indices)]
        if len(rows) and len(order) and not _is_observed_again(logged_keys, keys[rows]):
            found = _search_keys(logged_keys, order, keys[rows], _count_earlier_copies(keys[rows]))
            count = np.count_nonzero(found != NO_MATCH)
            # The margin allows for the estimate's error, and for drift.
            chance += min(chance, 1 - chance) / 2 + 2 / len(logged_keys)
            p_value = bdtrc(count - 1, len(rows), chance) if chance < 1 and count else 1
            if p_value < SIGNIFICANCE or (count == len(keys) > 1 and not has_duplicates):
                indices[rows] = found
        return indices

    def find_unscorable(self, keys: np.ndarray, are_images: bool) -> np.ndarray:
        """Return a mask of learned examples, and of distinctive rows that equal a learned one."""
        is_match = self.is_learned(self.match_keys(keys, are_images))
        logged_keys, is_learned = self._get_arrays()
        if are_images or not len(logged_keys):
            return is_match
        distinct, counts = np.unique(logged_keys[is_learned], return_counts=True)
        is_rare = counts <= max(MAX_RARE_COUNT, _count_copies_of_data(counts))
        return is_match | ((keys & DISTINCTIVE_FLAG > 0) & np.isin(keys, distinct[is_rare]))

    def is_learned(self, indices: np.ndarray) -> np.ndarray:
        """Return whether each entry was learned, given `indices` from `match_keys`."""
        return np.frombuffer(self._is_learned + b"\0", bool)[indices]  # NO_MATCH takes the last

    def add_keys(
        self, keys: np.ndarray, is_learned: np.ndarray, indices: np.ndarray | None = None
    ) -> None:
        """Log examples. Those that have `indices` from `match_keys` only update their entries."""
        if indices is not None:
            is_known = indices != NO_MATCH
            np.frombuffer(self._is_learned, bool)[indices[is_known & is_learned]] = True
            keys, is_learned = keys[~is_known], is_learned[~is_known]
        self._keys.frombytes(np.asarray(keys, np.int64).tobytes())
        self._is_learned += np.asarray(is_learned, bool).tobytes()

    def get_state(self) -> dict[str, Any]:
        keys, is_learned = self._get_arrays()
        return {"keys": torch.tensor(keys), "is_learned": torch.tensor(is_learned)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        log = cls()
        log.add_keys(state["keys"], state["is_learned"])
        return log

    def _get_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return copies, because a view would keep the buffers from growing."""
        return np.array(self._keys, np.int64), np.array(self._is_learned).view(bool)


def find_copies(keys: np.ndarray, is_training: np.ndarray, are_images: bool) -> np.ndarray:
    """Return a mask of the examples that equal a training example, other than by chance."""
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_rare = counts <= max(MAX_RARE_COUNT, _count_copies_of_data(counts))
    is_varied = are_images or (len(counts) >= MIN_DISTINCT_KEYS and is_rare.mean() >= 0.9)
    return np.isin(keys, keys[is_training]) & is_rare[inverse] & is_varied


def find_repeated_blocks(keys: np.ndarray, are_images: bool) -> np.ndarray:
    """Return a mask of the rows that repeat an earlier block, as in a file appended to itself."""
    length, is_repeat = 2 * WINDOW_LENGTHS[0], np.zeros(len(keys), bool)
    for copy_count in (2, 3):
        period = len(keys) // copy_count
        is_periodic = period >= 50 and np.array_equal(keys[period:], keys[:-period])
        if is_periodic and len(np.unique(keys[:period])) > 0.9 * period:
            return np.arange(len(keys)) >= period
    is_candidate = (are_images | (keys & DISTINCTIVE_FLAG > 0)) & (np.diff(keys, prepend=0) != 0)
    is_long = is_candidate.sum() >= 2 * length
    if is_long and _has_repeated_window(keys, length) and len(np.unique(keys)) >= MIN_DISTINCT_KEYS:
        is_start = _count_earlier_copies(_hash_windows(keys, length)) > 0
        is_start &= np.convolve(is_candidate, np.ones(length), "valid") >= 0.75 * length
        is_repeat = np.convolve(is_start, np.ones(length)) > 0
    return is_repeat


def _has_repeated_window(keys: np.ndarray, length: int) -> bool:
    """It sorts in place, so a long table without one needs little memory."""
    windows = _hash_windows(keys, length)
    windows.sort()
    return bool((windows[1:] == windows[:-1]).any())


def _is_observed_again(logged_keys: np.ndarray, keys: np.ndarray) -> bool:
    """Whether inputs that the log has often come with a label that it does not have for them."""
    logged_keys = logged_keys[logged_keys % DISTINCTIVE_FLAG != NO_LABEL]
    keys = keys[np.isin(keys >> LABEL_BITS, logged_keys >> LABEL_BITS)]
    relabelled_count = np.sum(~np.isin(keys, logged_keys))
    return bool(relabelled_count > max(1, MAX_RELABELLED_FRACTION * len(keys)))


def _count_copies_of_data(counts: np.ndarray) -> int:
    """Return how often nearly all keys occur, as after several epochs, or else 1."""
    frequencies = np.bincount(counts, minlength=1)
    is_regular = len(counts) >= MIN_DISTINCT_KEYS and frequencies.max() >= 0.8 * len(counts)
    return int(frequencies.argmax()) if is_regular else 1


def _estimate_duplicate_rate(keys: np.ndarray) -> float:
    """Estimate the probability that a new example equals one of `keys` (Good-Turing)."""
    counts = np.unique(keys, return_counts=True)[1]
    return float(counts[counts > _count_copies_of_data(counts)].sum() / len(keys))


def _count_earlier_copies(keys: np.ndarray) -> np.ndarray:
    order, counts = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return counts


def _search_keys(
    logged_keys: np.ndarray, order: np.ndarray, keys: np.ndarray, skips: np.ndarray | int = 0
) -> np.ndarray:
    """Return each key's index in `logged_keys`, which `order` sorts, after `skips` equal keys."""
    positions = logged_keys[order].searchsorted(keys) + skips
    indices = order[positions.clip(max=len(order) - 1)]
    return np.where((positions < len(order)) & (logged_keys[indices] == keys), indices, NO_MATCH)


def _match_sequences(logged_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Matches start from windows that occur once in the log, of a length that seldom repeats."""
    indices = np.full(len(keys), NO_MATCH)
    lengths = [n for n in WINDOW_LENGTHS if n <= min(len(logged_keys) // 2, len(keys))]
    for length in lengths:
        windows = _hash_windows(logged_keys, length)
        _, starts, counts = np.unique(windows, return_index=True, return_counts=True)
        is_distinctive = counts[counts > 1].sum() <= MAX_WINDOW_DUPLICATE_RATE * len(windows)
        if is_distinctive or (length == WINDOW_LENGTHS[-1] and counts.min() == 1):
            seeds = _search_keys(windows, starts[counts == 1], _hash_windows(keys, length))
            _extend_matches(logged_keys, keys, seeds, min(2 * length, len(keys)), indices)
            break
    return indices


@compile_with_cache()
def _hash_windows(keys: np.ndarray, length: int) -> np.ndarray:
    hashes = np.zeros(len(keys) - length + 1, np.int64)
    for offset in range(length):
        for start in range(len(hashes)):
            hashes[start] = hashes[start] * 6364136223846793005 + keys[start + offset]
    return hashes


@compile_with_cache()
def _extend_matches(
    logged_keys: np.ndarray, keys: np.ndarray, seeds: np.ndarray, min_length: int, out: np.ndarray
) -> None:
    stop = 0
    for row, seed in enumerate(seeds):
        if seed != NO_MATCH and row >= stop:
            offset, start, stop = seed - row, row, row
            begin, end = max(0, -offset), min(len(keys), len(logged_keys) - offset)
            while start > begin and keys[start - 1] == logged_keys[start - 1 + offset]:
                start -= 1
            while stop < end and keys[stop] == logged_keys[stop + offset]:
                stop += 1
            context_count, relabelled_count = stop - start, 0
            before = range(start - 1, max(begin, start - CONTEXT_LENGTH) - 1, -1)
            for context in (before, range(stop, min(end, stop + CONTEXT_LENGTH))):
                for index in context:
                    if keys[index] >> LABEL_BITS != logged_keys[index + offset] >> LABEL_BITS:
                        break
                    context_count += 1
                    had_label = logged_keys[index + offset] % DISTINCTIVE_FLAG != NO_LABEL
                    relabelled_count += had_label and keys[index] != logged_keys[index + offset]
            is_copy = relabelled_count <= MAX_RELABELLED_FRACTION * context_count
            if stop - start >= min_length and (is_copy or keys[row] & DISTINCTIVE_FLAG):
                for index in range(start, stop):
                    out[index] = index + offset
