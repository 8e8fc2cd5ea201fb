import io

import numpy as np
import torch

from caml.learners.state import to_arrays, to_tensors


def test_arrays_in_lists_survive_a_file_that_holds_no_numpy():
    file = io.BytesIO()
    torch.save(to_tensors({"kept": [np.arange(3), (np.float32(0.5), "text")]}), file)
    file.seek(0)
    array, pair = to_arrays(torch.load(file, weights_only=True))["kept"]
    assert isinstance(array, np.ndarray) and array.tolist() == [0, 1, 2]
    assert pair == (0.5, "text")
