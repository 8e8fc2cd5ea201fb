import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from glyphs import SHORT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

IN_PROCESS = ("-m", "hydra/launcher=basic", "hydra.sweep.dir=sweep", *SHORT)
LAUNCHERS = {
    "joblib": ["hydra.launcher.n_jobs=2"],
    "submitit": ["hydra/launcher=submitit_local"],
    "ray": [
        "hydra/launcher=ray",
        "hydra.launcher.ray.init.address=local",
        "+hydra.launcher.ray.init.num_cpus=2",
        "+hydra.launcher.ray.init.include_dashboard=false",
        "+hydra.launcher.ray.init._node_ip_address=127.0.0.1",
    ],
}


def read_accuracies(sweep):
    paths = Path(sweep).glob("*/results.json")
    return {p.parent.name: json.loads(p.read_text())["accuracy"] for p in paths}


@pytest.mark.parametrize(
    "launcher", ["joblib", "submitit", pytest.param("ray", marks=pytest.mark.python314)]
)
@pytest.mark.slow
def test_each_launcher_gives_the_same_results_from_a_cold_cache(cli, tmp_path, launcher):
    jobs = ("learner.lr=0.1,1e30,0.05",)
    environment = os.environ | {
        "CAML_CACHE_DIR": str(tmp_path / "cold"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps every Ray socket on loopback
    }
    command = [Path(sys.executable).with_name("caml-train"), "-m", "hydra.sweep.dir=launched"]
    finished = subprocess.run(
        [*command, *jobs, *SHORT, *LAUNCHERS[launcher]],
        env=environment, capture_output=True, text=True, timeout=280,
    )  # fmt: skip
    assert finished.returncode == 1, finished.stderr
    assert "2 of 3 jobs finished" in finished.stdout, finished.stderr
    assert "Failed: learner.lr=1e+30" in finished.stderr and "Traceback" not in finished.stderr
    cli.call("train", *IN_PROCESS, *jobs)
    assert len(read_accuracies("sweep")) == 2 and read_accuracies("launched") == read_accuracies(
        "sweep"
    )


def test_a_repeated_sweep_skips_resumes_and_tells_configs_apart(cli):
    first = cli.succeed("train", *IN_PROCESS, "learner=mer,caml", "seed=0,1")
    assert "caml (dynamic)" in first.out and "Δ final" in first.out
    before = read_accuracies("sweep")
    assert set(before) == {
        f"learner={name},seed={seed}" for name in ("mer", "caml") for seed in (0, 1)
    }
    interrupted, *others = sorted(Path("sweep").glob("*/results.json"))
    interrupted.unlink()
    stamps = [path.stat().st_mtime_ns for path in others]

    again = cli.succeed("train", *IN_PROCESS, "seed=0,1", "buffer=128", "learner=mer,caml")
    assert "4 of 4 jobs finished (3 earlier)" in again.out
    assert read_accuracies("sweep") == before
    assert stamps == [path.stat().st_mtime_ns for path in others]

    changed = cli.succeed("train", *IN_PROCESS, "learner=mer,caml", "learner.beta=0.1")
    assert "2 of 2 jobs finished (0 earlier)" in changed.out and len(read_accuracies("sweep")) == 6


def test_jobs_that_differ_only_in_an_unused_setting_run_once(cli):
    finished = cli.succeed("train", *IN_PROCESS, "learner=online", "buffer=16,64")
    assert len(read_accuracies("sweep")) == 1 and "buffer=64 had no effect" in finished.err


def test_a_sweep_in_which_every_job_fails_says_so(cli):
    finished = cli.call("train", *IN_PROCESS, "buffer=0,-1")
    assert finished.code == 1 and "0 of 2 jobs finished" in finished.out


def test_jobs_of_one_name_keep_their_own_directories_and_their_seeds_together(cli):
    for beta in (0.1, 0.2, 0.1):
        last = cli.succeed("train", *IN_PROCESS, "seed=0,1", f"learner.beta={beta}")
    first, second, *plain = sorted(read_accuracies("sweep"), key=len, reverse=True)
    assert "(2 earlier)" in last.out and sorted(plain) == ["seed=0", "seed=1"]
    assert first.removesuffix(first[-1]) == second.removesuffix(second[-1])


def test_a_swept_null_is_a_value_like_any_other(cli):
    cli.succeed("train", *IN_PROCESS, "batch=null,2")
    assert sorted(read_accuracies("sweep")) == ["batch=2", "batch=None"]


def test_a_job_of_the_last_release_is_not_done_again(cli):
    """That release named the folder by a digest of settings that had no label noise."""
    cli.succeed("train", *IN_PROCESS, "learner=ridge")
    directory = Path("sweep/ridge")
    results = json.loads((directory / "results.json").read_text())
    config = results["config"]
    del config["dataset"]["label_noise"], config["dataset"]["imbalance"]
    del config["learner"]["discriminant"]
    (directory / "results.json").write_text(json.dumps(results))
    del config["checkpoint_seconds"]
    next(directory.glob(".job-*")).unlink()
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()[:12]
    directory.rename(f"sweep/learner=ridge-{digest}")
    again = cli.succeed("train", *IN_PROCESS, "learner=ridge", "seed=0,1")
    assert "(1 earlier)" in again.out and "over 2 seeds" in again.out


def test_hparams_hold_the_swept_settings_and_list_the_metrics_first(cli):
    cli.succeed("train", *IN_PROCESS, "evaluation.cells=all", "learner.lr=0.1,0.2", "buffer=16")
    events = EventAccumulator("sweep/lr=0.2").Reload()
    start = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(start).hparams
    assert set(settings) == {"learner", "learner.lr"} and settings["learner.lr"].number_value == 0.2
    assert sorted(events.Tags()["scalars"])[:5] == [
        "anytime",
        "average_incremental_accuracy",
        "bti",
        "final_accuracy",
        "forgetting",
    ]


def test_a_bug_that_fails_every_job_is_printed_once(cli, monkeypatch):
    monkeypatch.setattr("caml.learners.CAML.update_weights", lambda *_: 1 / 0)
    code, _, err = cli.call("train", *IN_PROCESS, "seed=1,2,3")
    assert code == 1 and err.count("ZeroDivisionError") == 1
    assert err.count("the same traceback as") == 2
