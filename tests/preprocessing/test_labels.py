"""Converting labels of any type to class names and indices."""

import numpy as np
import pandas as pd
import pytest
import torch

from caml.errors import InputError
from caml.preprocessing.labels import encode_labels, to_integer_labels


@pytest.mark.parametrize(
    "labels",
    [
        [1, 0],
        [1.0, 0.0],
        [[1], [0]],
        [True, False],
        pd.Series([1, 0], dtype="Int64"),
        torch.tensor([1, 0]).bfloat16(),
        list(torch.tensor([1, 0])),
    ],
)
def test_integer_labels_become_int64(labels):
    found = to_integer_labels(labels)
    assert (found.dtype, found.tolist()) == (np.int64, [1, 0])


@pytest.mark.parametrize("label", [3, 3.0, np.uint8(3), torch.tensor(3)])
def test_scalar_label_stays_scalar(label):
    assert (to_integer_labels(label).shape, to_integer_labels(label)) == ((), 3)


@pytest.mark.parametrize("labels", [0.5, [1, np.nan], [np.inf], ["1"], [1, None], np.eye(2)])
def test_non_integer_labels_are_rejected(labels):
    with pytest.raises(InputError, match="whole-number"):
        to_integer_labels(labels)


def test_labels_of_mixed_types_share_their_names():
    names, indices = encode_labels(
        [2.0, "cat", b"cat", np.int8(2), "é", "e\u0301", torch.tensor([10])]
    )
    assert (names, indices.tolist()) == (["2", "10", "cat", "é"], [0, 2, 2, 0, 3, 3, 1])


def test_similar_class_names_emit_a_warning(cli):
    np.savez("data.npz", x=np.eye(4).repeat(3, 0), y=np.repeat(["cat", "Cat", "cat ", "dog"], 3))
    run = cli.train("learner=class_means", "dataset=arrays", "dataset.path=data.npz")
    (warning,) = (line for line in run.err.splitlines() if line.startswith("Warning"))
    assert all(name in warning for name in ("'cat'", "'Cat'", "'cat '")) and "dog" not in warning
