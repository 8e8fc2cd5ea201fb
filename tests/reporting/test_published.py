from pathlib import Path

import pytest
from hydra import compose, initialize_config_module

from caml.config.resolution import resolve_config
from caml.reporting.groups import group_runs
from caml.reporting.published import find_published
from caml.reporting.records import Record
from caml.storage.directory import ALGORITHM_REVISION, RunDirectory

OMNIGLOT = "experiment=omniglot_paper"
TABLE_1 = "dataset=rotated_mnist learner=mer"


def compose_settings(command):
    with initialize_config_module("caml.conf"):
        overrides = command.split()
        config = resolve_config(compose("train", overrides), overrides, sweeping=False).to_dict()
    # A run fills these in when it builds an MLP.
    for section, key, default in [
        (config, "batch", 1),
        (config["learner"], "replay_batch_size", 5),
    ]:
        if section.get(key, default) is None:
            section[key] = default
    status = {"config": config, "data": {"fingerprint": "a"}, "revision": ALGORITHM_REVISION}
    (group,) = group_runs([Record(RunDirectory(Path()), "unfinished", status)])
    return group.settings


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (TABLE_1, 0.5105),
        (f"{TABLE_1} backend=autograd +trainer.precision=32", 0.5105),
        ("dataset=rotated_mnist", 0.5369),
        ("dataset=rotated_mnist learner=independent", 0.1016),
        ("experiment=mer_rotations buffer=5120", 0.8956),
        ("experiment=mer_permutations", 0.7346),
        ("experiment=mer_many_permutations", 0.4740),
        ("experiment=er_rotations", 0.7072),
        ("experiment=gem_rotations", 0.6738),
        ("experiment=ewc_rotations", 0.5796),
        (OMNIGLOT, 0.60),
        (f"{OMNIGLOT} learner=maml meta_test.classes=200", 0.36),
        (f"{OMNIGLOT} learner=srnn", 0.18),
    ],
)
def test_a_preset_matches_its_published_result(command, expected):
    assert expected in find_published(compose_settings(command))["metrics"].values()


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        (OMNIGLOT, {"learner.lr": 0.1, "learner.inner_lr": 1, "learner.persistent_head": False}),
        (OMNIGLOT, {"episode.ways": 20, "episode.jitter": 0.1, "dataset.size": 28}),
        (OMNIGLOT, {"dataset.symmetries": 8, "learner.head": "linear", "meta_test.rates": [1]}),
        (TABLE_1, {"learner.lr": 0.2, "augment.shift": 0.1, "dataset.split": "validation"}),
        (TABLE_1, {"dataset.shift": "permutation", "trainer.precision": "bf16-mixed"}),
        (TABLE_1, {"batch": 10, "optimizer.momentum": 0.9, "augment.flip": True}),
        (TABLE_1, {"learner.masking": True, "model.bias": False, "sources": "a plug-in"}),
    ],
)
def test_any_other_setting_matches_no_published_result(command, changes):
    settings = compose_settings(command)
    assert [key for key, value in changes.items() if find_published(settings | {key: value})] == []
