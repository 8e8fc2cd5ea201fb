import torch


def assert_same(ours, theirs, where="state"):
    """Nested checkpoints or results are equal to the last bit, wall times aside."""
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), where
        for key in ours:
            if not str(key).endswith("seconds"):
                assert_same(ours[key], theirs[key], f"{where}.{key}")
    elif isinstance(ours, torch.Tensor):
        assert ours.shape == theirs.shape, where
        assert ((ours == theirs) | (ours.isnan() & theirs.isnan())).all(), where
    elif isinstance(ours, list):
        assert len(ours) == len(theirs), where
        for index, item in enumerate(ours):
            assert_same(item, theirs[index], f"{where}[{index}]")
    else:
        assert ours == theirs, where
