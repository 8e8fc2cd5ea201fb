"""Published figures, on the real MNIST and Omniglot."""

import numpy as np
import pytest

from caml.data import Omniglot

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("row", "la", "ra"),
    [("mer", 0.332, 0.497), ("caml_loss", 0.364, 0.518), ("task_input", 0.125, 0.121)],
)
def test_table_1_is_near_the_authors_code(cli, real_data, row, la, ra):
    settings = ("dataset=rotated_mnist", f"data_dir={real_data}", "evaluation.cells=metrics")
    metrics = [cli.train(f"row={row}", f"seed={s}", *settings).results["metrics"] for s in range(5)]
    means = [np.mean([m[name] for m in metrics]) for name in ("la", "ra")]
    assert means == pytest.approx([la, ra], abs=0.03)


@pytest.mark.parametrize(
    ("preset", "minimum", "maximum"), [("mer_rotations", 0.755, 0.795), ("best_few_shot", 0.8, 1)]
)
def test_presets_reach_their_figures(cli, real_data, preset, minimum, maximum):
    assert (
        minimum
        < cli.train(f"experiment={preset}", f"data_dir={real_data}").results["metrics"]["ra"]
        < maximum
    )


def test_omniglot_has_its_published_size(real_data):
    split = Omniglot(data_dir=real_data).class_split()
    assert len(split.train.members) + len(split.validation.members) == 964
    assert [len(members) for members in split.test.members] == [20] * 659


def test_replay_retains_more_of_the_omniglot_stream(cli, real_data):
    settings = ("dataset=omniglot", f"data_dir={real_data}", "evaluation.cells=metrics")
    online, mer, caml, plus = (
        cli.train(f"learner={name}", *settings).results["metrics"]["ra"]
        for name in ("online", "mer", "caml", "caml_plus")
    )
    assert caml > online + 0.04 and plus > mer + 0.05
