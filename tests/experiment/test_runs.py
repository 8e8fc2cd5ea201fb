"""Single runs through the training command."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import Run
from comparing import assert_same
from glyphs import SHORT, TINY_META
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from caml.config.overrides import compose_run
from caml.data.pools import ClassPool
from caml.learners import CAML, ReplayLearner, StreamLearner
from caml.representation import RepresentationLearner
from caml.representation.meta_test import MetaTest
from caml.storage import checkpoints
from caml.storage.directory import RunDirectory

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def start_python(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.Popen(command, cwd=ROOT, text=True, stdout=-1, stderr=-1, **options)


def test_the_headline_command_is_quiet_and_leaves_a_whole_run(tmp_path):
    process = start_python(
        "-m",
        "src.train",
        "learner=caml",
        "priority=dynamic",
        "buffer=128",
        f"hydra.run.dir={tmp_path}",
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    out, err = process.communicate()
    assert process.returncode == 0
    assert len(err.splitlines()) == 1 and "200/200" in err
    header = ["final", "LA", "RA", "BTI", "anytime", "forgetting", "avg.", "incr.", "FWT"]
    assert out.splitlines()[-3].split() == header
    assert "rotated_mnist_sample" in out and "BTI" in out and str(tmp_path) in out
    results = Run(tmp_path, out, err).results
    assert (results["format"], results["backend"]) == (6, "fused")
    assert 0.4 < results["metrics"]["ra"] < 0.6
    assert np.array_equal(np.isfinite(np.array(results["accuracy"], float)), np.tri(20))
    assert torch.load(tmp_path / "checkpoints" / "last.ckpt", weights_only=True)["format"] == 6
    events = EventAccumulator(str(tmp_path)).Reload()
    assert events.Scalars("ra")[0].value == pytest.approx(results["metrics"]["ra"])
    assert (events.Tags()["images"], events.Tags()["histograms"]) == (
        ["accuracy"],
        ["priorities"],
    )
    assert events.PluginTagToContent("hparams")


@pytest.mark.parametrize("argument", ["--help", "learner=camel", "bufer=1"])
def test_help_and_typing_mistakes_do_not_import_torch(argument):
    process = start_python("-X", "importtime", "-m", "src.train", argument)
    _, err = process.communicate()
    assert process.returncode == (argument != "--help")
    assert " torch\n" not in err and "Traceback" not in err


def test_each_learner_and_priority_gives_its_own_result(cli):
    files = [*ROOT.glob("conf/priority/*.yaml"), *ROOT.glob("conf/learner/*.yaml")]
    choices = {f"{file.parent.name}={file.stem}" for file in files} | {"model=cnn"}
    choices -= {"learner=caml", "priority=uniform"}  # they are `dynamic` and `mer`
    choices = [c for c in choices if compose_run([c])[0].dataset.name != "omniglot"]
    matrices = {str(cli.train(choice, *SHORT).results["accuracy"]) for choice in choices}
    assert len(matrices) == len(choices)


def test_a_seed_repeats_exactly_and_evaluation_does_not_disturb_it(cli):
    first, again, other = (cli.train(f"seed={seed}", *SHORT) for seed in (0, 0, 1))
    assert_same(first.checkpoint, again.checkpoint)
    assert first.results["metrics"] != other.results["metrics"]
    everything = cli.train(*SHORT, "evaluation.cells=all")
    assert_same(first.checkpoint["learner"], everything.checkpoint["learner"])
    assert first.results["metrics"].items() < everything.results["metrics"].items()
    assert first.results["accuracy"][1][0] is None and everything.results["accuracy"][1][0]


def test_mer_is_caml_with_a_uniform_priority_and_ignores_any_other(cli):
    mer = cli.train("learner=mer", "priority=loss", *SHORT)
    assert "priority=loss has no effect" in mer.err and "priority" not in mer.results["config"]
    assert mer.results["accuracy"] == cli.train("priority=uniform", *SHORT).results["accuracy"]


def test_unused_overrides_warn_and_stay_out_of_the_results(cli):
    run = cli.train("learner=online", "buffer=64", "learner.beta=0.5", "learner.lr=0.01", *SHORT)
    assert [line.split()[1] for line in run.err.splitlines()[:-1]] == [
        "buffer=64",
        "learner.beta=0.5",
    ]
    assert "buffer" not in run.results["config"]
    assert run.results["config"]["learner"].keys() == {"_target_", "name", "lr"}


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("learner=camel", "learner=camel does not exist; choose from caml,"),
        ("bufer=3", "'bufer': there is no such setting"),
        ("buffer=-1", "buffer=-1"),
        ("buffer=1.5", "buffer=1.5"),
        ("buffer=many", "buffer=many"),
        ("buffer=16,64", "--multirun"),
        ("seed=-1", "seed=-1"),
        ("priority.temperature=0", "priority.temperature=0"),
        ("learner.lr=nan", "learner.lr=nan"),
        ("learner=independent model.depth=-1", "model.depth=-1"),
        ("dataset.samples_per_task=4001", "dataset.samples_per_task=4001"),
        ("dataset.split=train", "dataset.split=train"),
        ("dataset=arrays", "dataset.path is required"),
        ("model=conv_small", "needs a classifier"),
        ("learner=mrcl model=mlp", "needs an encoder"),
        ("backend=fast", "backend=fast"),
        ("backend=fused model=cnn", "backend=fused"),
        ("trainer.accelerator=abacus", "trainer.accelerator=abacus"),
        ("trainer.devices=2", "trainer.devices"),
        ("+trainer.limit_train_batches=1", "ended the run at 10 of 200"),
        ("learner._target_=os.system", "not a subclass"),
        ("learner.lr=1e30", "at example"),
        ("learner=mrcl dataset=rotated_mnist_sample", "too few classes"),
        ("learner=mrcl optimizer=muon optimizer.weight_decay=1", "use learner.weight_decay"),
        ("learner=mrcl optimizer._target_=torch.optim.Rprop", "weight_decay"),
        ("learner=mrcl meta_test.classes=500", "meta_test.classes=500"),
        ("learner=mrcl meta_test.drawings=8", "meta_test.drawings=8"),
        ("learner=maml learner.inner_lr=1e38 model.length=1e3 threads=1", "at meta-step 1;"),
        ("resume=nowhere", "nowhere is not a run folder"),
        ("encoder=nowhere", "nowhere is not a finished run"),
        ("hydra.run.dir=file/run", "cannot use file/run"),
    ],
)
def test_bad_input_gets_one_message(cli, overrides, named):
    Path("file").touch()
    assert named in cli.refuse(*overrides.split())


def test_runs_never_share_a_directory(cli, tmp_path):
    for _ in range(2):
        cli.succeed("train", *SHORT)
    first, _ = (path.parent for path in Path("outputs").rglob("results.json"))
    before = (first / "config.yaml").read_text()
    assert "already holds a run" in cli.refuse(*SHORT, "seed=1", f"hydra.run.dir={first}")
    assert (first / "config.yaml").read_text() == before
    with RunDirectory(first).lock_exclusively():
        assert "another process" in cli.refuse(f"resume={first}")


@pytest.mark.parametrize("name", ["é (1) a=b,c", "it's [x] ${y}", "2024"])
def test_paths_work_as_typed(cli, name):
    Path(name).mkdir()
    cli.succeed(
        "train", *SHORT, f"hydra.run.dir={name}/run" if "$" not in name else "hydra.run.dir=run"
    )
    if "$" in name:
        Path("run").rename(Path(name, "run"))
    assert "BTI" in cli.succeed("train", f"resume={name}/run").out


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_killed_run_resumes_to_the_uninterrupted_result(cli, tmp_path, stop):
    overrides = ("dataset.tasks=8", "dataset.samples_per_task=600", "checkpoint_seconds=0")
    process = start_python(
        "-m", "src.train", *overrides, f"hydra.run.dir={tmp_path}",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip
    while not (tmp_path / "checkpoints" / "last.ckpt").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)
    process.send_signal(stop)
    _, err = process.communicate()
    assert process.returncode and "Traceback" not in err
    assert not (tmp_path / "results.json").exists()
    cli.succeed("train", f"resume={tmp_path}")
    resumed, whole = Run(tmp_path, "", ""), cli.train(*overrides)
    assert_same(resumed.checkpoint, whole.checkpoint)
    assert_same(resumed.results, whole.results)


def run_until_the_disk_fills(cli, monkeypatch, overrides, checkpoints_written):
    real_fsync, written = os.fsync, []

    def patch_fsync(descriptor):
        written.append(descriptor)
        if len(written) > 1 + checkpoints_written:  # the config is written first
            raise OSError(errno.ENOSPC, "No space left on device")
        real_fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", patch_fsync)
        message = cli.refuse(*overrides, "hydra.run.dir=stopped")
    assert ".ckpt: No space left" in message
    assert not list(Path("stopped").rglob("*.partial"))
    return Run(Path("stopped"), "", "")


@pytest.mark.parametrize(
    ("overrides", "written"),
    [
        (("learner=caml_plus", *SHORT), 0),
        (("learner=caml_plus", *SHORT), 2),
        (("learner=mrcl", "learner.head=two_layer", *TINY_META), 4),
        (("learner=srnn", *TINY_META), 2),
        (("experiment=omniglot_cpu", "learner=pretrain", *TINY_META), 3),
        (("experiment=omniglot_paper", *(o for o in TINY_META if "features" not in o)), 3),
    ],
)
def test_a_full_disk_leaves_the_previous_checkpoint_to_resume(cli, monkeypatch, overrides, written):
    overrides = (*overrides, "checkpoint_seconds=0")
    stopped = run_until_the_disk_fills(cli, monkeypatch, overrides, written)
    if written:
        assert "has not finished" in cli.refuse("encoder=stopped")
    cli.succeed("train", "resume=stopped")
    whole = cli.train(*overrides)
    assert_same(stopped.checkpoint, whole.checkpoint)
    assert_same(stopped.results, whole.results)


@pytest.mark.parametrize("damage", ["truncated", "flipped", "newer"])
def test_a_damaged_checkpoint_is_named_and_kept(cli, monkeypatch, damage):
    run = run_until_the_disk_fills(cli, monkeypatch, (*SHORT, "checkpoint_seconds=0"), 1)
    path = run.path / "checkpoints" / "last.ckpt"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    if damage == "newer":
        torch.save(run.checkpoint | {"format": checkpoints.FORMAT + 1}, path)
    else:
        path.write_bytes(content[: 900 if damage == "truncated" else None])
    before = path.read_bytes()
    assert "last.ckpt" in cli.refuse("resume=stopped")
    assert path.read_bytes() == before


def test_each_representation_learner_trains_its_own_encoder(cli):
    names = "mrcl maml mrcl_init srnn pretrain scratch prototypes".split()  # noqa: SIM905
    runs = [cli.train(f"learner={name}", *TINY_META) for name in names]
    first_layers = {run.checkpoint["learner"]["encoder.0.weight"].sum().item() for run in runs}
    assert len(first_layers) == len(names)
    results = runs[0].results
    assert results["metrics"].keys() == {"online_train", "online_test", "iid_train", "iid_test"}
    assert results["classes_seen"] == [3, 6]
    assert [step for step, _ in results["validation_curve"]] == [3, 6]
    assert {path.name for path in runs[0].path.glob("figures/*.png")} == {
        "accuracy.png",
        "representation.png",
    }


def test_an_encoder_takes_the_optimiser_that_is_named_and_is_filed_under_it(cli):
    usual, adamw, muon = (
        cli.train("learner=mrcl", "+trainer.precision=32", *optimizer, *TINY_META)
        for optimizer in (("optimizer.momentum=0",), ("optimizer=adamw",), ("optimizer=muon",))
    )
    assert "optimizer" not in usual.results["config"]
    torch.testing.assert_close(get_weights(usual), get_weights(adamw), atol=1e-4, rtol=0)
    assert (get_weights(usual) - get_weights(muon)).abs().max() > 1e-3
    for run in (usual, muon):
        again = cli.train("experiment=omniglot_cpu", f"encoder={run.path}", *TINY_META)
        assert again.results["config"].get("optimizer") == run.results["config"].get("optimizer")


def test_an_encoder_trains_in_bfloat16_where_it_may_and_says_so(cli, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    rounded, exact = (
        cli.train("learner=mrcl", *precision, *TINY_META)
        for precision in ((), ("+trainer.precision=32",))
    )
    assert [run.results["precision"] for run in (rounded, exact)] == ["bf16-mixed", "32-true"]
    assert 0 < (get_weights(rounded) - get_weights(exact)).abs().mean() < 0.005


def test_a_stored_encoder_meta_tests_alone_and_frozen(cli):
    trained = cli.train("learner=mrcl_init_frozen", *TINY_META)
    fine_tune_encoder = cli.train("learner=mrcl_init", *TINY_META)
    again = cli.train("learner=maml", f"encoder={fine_tune_encoder.path}", *TINY_META)
    assert again.results["curves"] == trained.results["curves"]
    assert again.results["config"]["learner"]["name"] == "mrcl_init_frozen"


def test_a_stored_encoder_keeps_its_head_and_image_size(cli):
    trained = cli.train("learner=prototypes", "dataset.size=20", *TINY_META)
    again = cli.train("learner=mrcl", f"encoder={trained.path}", *TINY_META)
    assert again.results["curves"]["online_test"] == trained.results["curves"]["online_test"]
    assert again.results["config"]["dataset"] == trained.results["config"]["dataset"]


def test_no_meta_test_class_reaches_training_or_tuning(cli, monkeypatch):
    phase, read = ["training"], {}
    real_raw, real_bank, real_tune = ClassPool.raw, MetaTest.encode_pool, MetaTest.tune_lr

    def track_raw(pool, labels, drawings):
        read.setdefault(phase[0], set()).update(pool.name(c).split("/")[0] for c in labels)
        return real_raw(pool, labels, drawings)

    def track_bank(test, encoder, pool, *fine_tune_encoder):
        phase[0] = object()
        made = real_bank(test, encoder, pool, *fine_tune_encoder)
        read[id(made.values)], phase[0] = read.pop(phase[0]), "training"
        return made

    def track_tune(test, validation, order):
        read.setdefault("tuning", set()).update(read[id(validation.values)])
        return real_tune(test, validation, order)

    monkeypatch.setattr(ClassPool, "raw", track_raw)
    monkeypatch.setattr(MetaTest, "encode_pool", track_bank)
    monkeypatch.setattr(MetaTest, "tune_lr", track_tune)
    cli.train("learner=mrcl", *TINY_META)
    assert read["tuning"] == {"alphabet3"}
    assert read["training"] and read["training"] <= {f"alphabet{i}" for i in (0, 1, 2, 4, 5, 6, 7)}


def get_weights(run):
    state = run.checkpoint["learner"]
    tensors = [v for v in state.values() if torch.is_tensor(v) and v.is_floating_point()]
    return torch.cat([tensor.flatten() for tensor in tensors])


@pytest.mark.parametrize(
    "elsewhere", ["threads=2", pytest.param("trainer.accelerator=cuda", marks=pytest.mark.cuda)]
)
@pytest.mark.parametrize(
    "overrides",
    [(f"learner={name}", *SHORT) for name in ("caml_plus", "gem", "ewc", "la_maml", "class_means")]
    + [(f"learner={name}", *TINY_META) for name in ("mrcl", "maml", "mrcl_init", "prototypes")]
    + [
        (
            "learner=er",
            "model=resnet18",
            "model.width=2",
            "augment=crops",
            "learner.lr=0.003",
            *SHORT,
        )
    ],
    ids=lambda overrides: overrides[0],
)
def test_other_hardware_moves_the_weights_as_one_core_does(cli, overrides, elsewhere, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    overrides = (*overrides, "+trainer.precision=32")
    usual, other = get_weights(cli.train(*overrides)), get_weights(cli.train(*overrides, elsewhere))
    with monkeypatch.context() as ineffective:
        ineffective.setattr(StreamLearner, "observe", lambda *_, **__: None)
        ineffective.setattr(RepresentationLearner, "training_step", lambda *_: None)
        for learner in (ReplayLearner, CAML):
            ineffective.setattr(learner, "get_diagnostics", lambda *_: {})
        ineffective.setattr(CAML, "get_histograms", lambda *_: {})
        untrained = get_weights(cli.train(*overrides))
    assert (other - usual).norm() < 0.2 * (usual - untrained).norm()
