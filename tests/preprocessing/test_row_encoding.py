import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from caml.io.tables.rows import Chunk, create_number_columns
from caml.io.tables.table import Table
from caml.preprocessing.tables import TablePreprocessor


def make_mixed_frame(seed, rows=400):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "wide": random.standard_cauchy(rows) ** 3,
            "few": random.choice([0, 1, 2, -9999], rows),
            "shift": random.normal(size=rows) + 1e4 * (np.arange(rows) > rows / 2),
            "word": [f"w{number}" for number in random.integers(90, size=rows)],
            "flag": random.random(rows) < 0.2,
            "when": pd.to_datetime(random.integers(10**9, size=rows), unit="s"),
        }
    )
    return frame.mask(random.random(frame.shape) < 0.1)


def encode_frame(frame):
    table = Table(frame)
    encoder = TablePreprocessor(table.columns)
    return np.concatenate([encoder.transform(chunk, True) for chunk in table.read_chunks()])


def standardise_values(values):
    chunk = Chunk.from_numbers(np.reshape(values, (-1, 1)))
    return TablePreprocessor(create_number_columns(1)).transform(chunk, True)[:, 0]


@pytest.mark.parametrize("seed", range(5))
def test_later_rows_never_change_earlier_ones(seed):
    cut = 20 + 70 * seed
    one = encode_frame(make_mixed_frame(seed))
    other = encode_frame(
        pd.concat([make_mixed_frame(seed)[:cut], make_mixed_frame(seed + 99)[cut:]])
    )
    assert one[:cut].tobytes() == other[:cut].tobytes()
    assert (one[cut:] != other[cut:]).any(axis=1).all()


@pytest.mark.parametrize("seed", range(5))
def test_cuts_and_stored_states_change_nothing(seed):
    frame = make_mixed_frame(seed)
    state, parts = TablePreprocessor(Table(frame).columns).state_dict(), []
    cuts = np.unique([0, 1, *np.random.default_rng(seed).integers(400, size=8), 400])
    for start, stop in pairwise(cuts):
        encoder = TablePreprocessor.from_state(json.loads(json.dumps(state)))
        (chunk,) = Table(frame[start:stop], columns=encoder.columns).read_chunks()
        parts += [encoder.transform(chunk[rows], True) for rows in (slice(3), slice(3, None))]
        state = encoder.state_dict()
    assert np.concatenate(parts).tobytes() == encode_frame(frame).tobytes()


def test_predicting_leaves_no_trace():
    table = Table(make_mixed_frame(0))
    (chunk,), encoder = table.read_chunks(), TablePreprocessor(table.columns)
    encoder.transform(chunk[:30], True)
    state, order = encoder.state_dict(), np.random.default_rng(0).permutation(400)
    inputs = encoder.transform(chunk, False)
    np.testing.assert_array_equal(encoder.transform(chunk[order], False), inputs[order])
    assert encoder.state_dict() == state


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1.7e9)])
def test_ordinary_numbers_get_the_running_mean_and_deviation(unit, offset):
    values = np.random.default_rng(0).normal(size=500)
    naive = [
        0,
        *((values[t] - values[: t + 1].mean()) / values[: t + 1].std() for t in range(1, 500)),
    ]
    np.testing.assert_allclose(standardise_values(values * unit + offset), naive, atol=1e-4)


@pytest.mark.parametrize("outlier", [-9999, 1e300])
@pytest.mark.parametrize("rows", [[0], [1, 2, 3], [500], slice(0, None, 10)])
@pytest.mark.parametrize("digits", [0, 9])
def test_outlying_values_do_not_flatten_a_column(outlier, rows, digits):
    values = np.random.default_rng(0).normal(size=2000).round(digits)
    spoiled = values.copy()
    spoiled[rows] = outlier
    result, ordinary = standardise_values(spoiled), spoiled == values
    assert np.abs(result - standardise_values(values))[ordinary][100:].max() < 0.35
    assert np.abs(result).max() <= 5


def test_a_constant_may_start_to_vary_and_a_level_may_move():
    noise = np.random.default_rng(0).normal(size=1000)
    late = standardise_values(np.concatenate([np.full(1000, 0.1), [-9999], noise]))
    assert not late[:1000].any()
    assert np.corrcoef(late[-800:], noise[-800:])[0, 1] > 0.95
    assert 1 < late[-800:].std() < 2.5
    moved = standardise_values(np.concatenate([noise, noise + 1e6]))
    assert moved[-1] == pytest.approx(1, abs=0.05)  # the upper of two equal halves


def test_the_layout_of_a_row():
    frame = pd.DataFrame({"at": ["06:00", "18:00", None], "word": ["b", "a", None]})
    expected = np.zeros((3, 69))
    expected[:, :4] = [[0, 0, 1, 0], [1, 0, -1, 0], [0, 1, 0, 0]]
    expected[[0, 1, 2], [4, 5, 68]] = 1
    np.testing.assert_allclose(encode_frame(frame), expected, atol=1e-6)


def test_the_time_column_gives_only_its_cycles():
    table = Table(pd.DataFrame({"t": ["2023-01-02", "2023-01-09", "2024-01-02"]}), time="t")
    inputs = TablePreprocessor(table.columns).transform(next(table.read_chunks()), True)
    assert not inputs[:, :2].any()
    np.testing.assert_allclose(inputs[0, 2:6], inputs[1, 2:6], atol=1e-6)  # two Monday midnights
    np.testing.assert_allclose(inputs[0, 6:], inputs[2, 6:], atol=0.01)  # one season
    assert np.abs(inputs[0, 4:6] - inputs[2, 4:6]).max() > 0.5


def test_late_categories_share_slots():
    slots = encode_frame(pd.DataFrame({"word": [f"w{row % 300}" for row in range(600)]})).argmax(
        axis=1
    )
    assert slots[:48].tolist() == list(range(48))
    assert set(slots[48:300]) == set(range(48, 64))
    assert slots[:300].tolist() == slots[300:].tolist()


def test_wide_rows_are_scaled_down():
    chunk = Chunk.from_numbers(np.random.default_rng(0).normal(size=(300, 500)))
    inputs = TablePreprocessor(create_number_columns(500)).transform(chunk, True)
    assert inputs.dtype == np.float32
    assert (inputs[50:] ** 2).sum(axis=1).mean() == pytest.approx(50, rel=0.05)
