import runpy
from pathlib import Path

import pytest
from glyphs import SHORT, TINY_META

import caml

ROOT = Path(__file__).parents[1]
PLUG_INS = f"--config-dir={ROOT / 'examples' / 'plugins'}"


@pytest.mark.parametrize(
    "choice",
    [
        "model=tanh_net",
        "priority=uncertain",
        "learner=one_replay",
        "learner=agreeing",
        "learner=contrastive",
    ],
)
def test_the_plug_in_examples(cli, choice):
    run = cli.train(PLUG_INS, choice, "dataset.tasks=2", "dataset.samples_per_task=200")
    section, name = choice.split("=")
    assert run.results["config"][section]["name"] == name
    assert run.results["metrics"]["ra"] > 0.4


@pytest.mark.parametrize("learner", ["one_replay", "agreeing"])
def test_the_example_learners_heed_the_settings_that_they_inherit(learner):
    def get_weights(*settings):
        run = caml.run(PLUG_INS, f"learner={learner}", *SHORT, "learner.averaging=0.1", *settings)
        return run.trained.learner.model[-1].weight

    plain = get_weights()
    for setting in ("masking=true", "least_passes=100", "self_distil=5"):
        assert not get_weights(f"learner.{setting}").allclose(plain, atol=1e-4), setting


def test_the_example_representation_learner_trains_its_encoder(cli):
    run = cli.train(PLUG_INS, "learner=matching", *TINY_META)
    untrained = cli.train(PLUG_INS, "learner=matching", *TINY_META, "learner.steps=0")
    first, start = (r.checkpoint["learner"]["encoder.0.weight"] for r in (run, untrained))
    assert run.results["config"]["dataset"]["name"] == "omniglot" and not first.allclose(start)


def test_the_python_example():
    assert runpy.run_path(ROOT / "examples" / "from_python.py")["accuracy"] > 0.45
