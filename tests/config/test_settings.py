"""From overrides to the settings in effect."""

import inspect
from pathlib import Path

import pytest
import yaml
from glyphs import SHORT

from caml.config.overrides import compose_run
from caml.config.parts import get_parameters, resolve_class
from caml.config.resolution import PARTS, resolve_config
from caml.config.schema import Section
from caml.config.unused import find_unused_settings

CONFIGS = sorted((Path(__file__).parents[2] / "conf").glob("*/**/*.yaml"))


def compose_config(*overrides):
    return resolve_config(*compose_run(overrides), sweeping=False).to_dict()


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: f"{path.parent.name}={path.stem}")
def test_every_config_gives_its_parts_all_they_need_and_repeats_no_default(path):
    group = path.parent.name
    config = compose_config(f"{group}={path.stem}")
    for section in PARTS.keys() & config.keys():
        base, filled_in, _ = PARTS[section]
        accepted = get_parameters(resolve_class(Section(section, config[section]), base))
        required = {name for name, p in accepted.items() if p.default is inspect.Parameter.empty}
        assert (
            required - {*filled_in, "make_model", "networks", "stream", "pool", "steps", "path"}
            == set()
        )
        assert config[section].keys() - {"_target_", "name", "has_classes"} <= accepted.keys()
        if section == group:
            assert config[group]["name"] == path.stem
            written = yaml.safe_load(path.read_text())
            for key, value in written.get(group, written).items():
                assert key in ("_target_", "name", "priority") or value != accepted[key].default


def test_one_override_applies_to_each_learner_or_model_that_has_the_setting():
    settings = ("learner.lr=0.5", "learner.margin=2", "model.channels=3")
    gem, er = (
        compose_config("learner=gem", "model=cnn", *settings),
        compose_config("learner=er", *settings),
    )
    assert (gem["learner"]["lr"], gem["learner"]["margin"], gem["model"]["channels"]) == (0.5, 2, 3)
    assert er["learner"]["lr"] == 0.5 and "margin" not in er["learner"]
    assert "channels" not in er["model"]


def test_the_printed_config_has_the_defaults(cli):
    printed = yaml.safe_load(cli.succeed("train", "learner=mrcl", "--cfg", "job").out)
    assert (printed["learner"]["inner_lr"], printed["episode"]["ways"]) == (0.7, 128)
    assert "buffer" not in printed


def test_a_presets_settings_that_the_learner_lacks_are_named(cli):
    run = cli.train(
        "experiment=best_few_shot", "learner=gem", "dataset=rotated_mnist_sample", *SHORT
    )
    named = {line.split()[1] for line in run.err.splitlines() if "no effect" in line}
    assert named >= {"augment=rotations", "learner.averaging=0.1", "learner.replay_batch_size=50"}
    assert run.results["config"]["learner"]["lr"] == 0.01
    assert "no effect" not in cli.train("row=mer", *SHORT).err


@pytest.mark.parametrize("learner", ["mrcl", "maml", "pretrain", "srnn", "prototypes"])
def test_omniglot_cpu_sets_nothing_that_its_learners_lack(learner):
    composed, overrides = compose_run(["experiment=omniglot_cpu", f"learner={learner}"])
    config = resolve_config(composed, overrides, sweeping=False)
    assert find_unused_settings(composed, config, overrides) == []
    assert config.learner.get("sharpness") == {"mrcl": 4, "maml": 4}.get(learner)


def test_eviction_by_priority_is_refused_before_the_buffer_fills(cli):
    assert "with priorities" in cli.refuse("learner=er", "learner.eviction=priority", *SHORT)


@pytest.mark.parametrize(
    ("setting", "needing_it", "overruling_it"),
    [
        ("priority.temperature=0.5", "priority=loss", "priority=uniform"),
        ("meta_test.rates=[0.3]", "learner=mrcl", "learner=prototypes"),
        ("learner.width=7", "learner=independent", "learner=independent model=tanh_net"),
    ],
)
def test_a_setting_that_another_choice_overrules_is_named_and_changes_nothing(
    setting, needing_it, overruling_it
):
    plugins = ("--config-dir", str(Path(__file__).parents[2] / "examples" / "plugins"))
    for choice, expected in ((needing_it, []), (overruling_it, [setting])):
        composed, overrides = compose_run([*plugins, *choice.split(), setting])
        config = resolve_config(composed, overrides, sweeping=False)
        assert find_unused_settings(composed, config, overrides) == expected
        assert (config.to_dict() == compose_config(*plugins, *choice.split())) == bool(expected)


def test_a_preset_is_told_of_its_overruled_setting(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/cool.yaml").write_text(
        "# @package _global_\npriority: {temperature: 0.5}"
    )
    for priority, expected in (("loss", []), ("uniform", ["priority.temperature=0.5"])):
        typed = ["--config-dir", str(tmp_path), "experiment=cool", f"priority={priority}"]
        composed, overrides = compose_run(typed)
        config = resolve_config(composed, overrides, sweeping=False)
        assert find_unused_settings(composed, config, overrides) == expected


def test_a_precision_takes_effect_and_still_learns(cli):
    stream = (
        "learner=online",
        "learner.lr=0.02",
        "dataset.tasks=1",
        "dataset.samples_per_task=600",
    )
    usual, narrow = cli.train(*stream).results, cli.train(*stream, "+trainer.precision=bf16-mixed")
    assert (narrow.results["precision"], narrow.results["backend"]) == ("bf16-mixed", "autograd")
    assert "bf16-mixed" in narrow.out
    assert narrow.results["metrics"]["ra"] == pytest.approx(usual["metrics"]["ra"], abs=0.05)
    assert usual["metrics"]["ra"] > 0.6


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("batch=0", "batch=0"),
        ("batch=4 backend=fused", "backend=fused"),
        ("optimizer.momentum=-1", "optimizer=sgd"),
        ("optimizer.lr=1", "learner.lr"),
        ("optimizer=adam optimizer.momentum=1", "optimizer.momentum is not a setting"),
        ("model.widht=3", "'model.widht': there is no such setting"),
        ("evaluation.every=0", "evaluation.every=0"),
    ],
)
def test_bad_settings_get_one_message(cli, overrides, named):
    assert named in cli.refuse(*overrides.split())


def test_a_users_search_path_keeps_the_presets(tmp_path):
    assert (
        compose_config("experiment=best_rotations", f"hydra.searchpath=[file://{tmp_path}]")[
            "buffer"
        ]
        == 200
    )


@pytest.mark.parametrize("override", ["dataset.seed=3", "learner.points=4", "priority.size=1"])
def test_an_argument_of_a_class_that_is_no_such_part_is_no_setting(cli, override):
    assert "no such setting" in cli.refuse(override)
