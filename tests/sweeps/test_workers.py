"""Sweeps in real processes: signals, lost workers and a Ray cluster."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from glyphs import SHORT
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="processes are found in /proc"),
]

BIN = Path(sys.executable).parent
ENDLESS = ("dataset.tasks=200", "dataset.samples_per_task=4000", "learner=er", "seed=0,1")
WATCHED = ("checkpoint_seconds=0", "evaluation.cells=metrics")


@pytest.fixture
def start():
    """Each command leads a process group, which is ended with the test."""
    started = []

    def start(command, *arguments, **options):
        process = subprocess.Popen(
            [BIN / command, *arguments],
            text=True, stdout=-1, stderr=-1, start_new_session=True, **options,
        )  # fmt: skip
        started.append(process)
        return process

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def list_group_processes(leader, substring=""):
    """The live processes of a group, or those that have such a file open."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _, group = (process / "stat").read_text().rpartition(")")[2].split()[:3]
            if int(group) == leader.pid and state != "Z":
                files = [file.readlink().name for file in (process / "fd").iterdir()]
                found += [int(process.name)] * (not substring or substring in files)
    return found


def wait_for_workers(process):
    """The workers that are at work, once one has saved."""
    wait_until(lambda: process.poll() is not None or any(Path("sweep").glob("*/*/last.ckpt")))
    assert process.poll() is None, process.communicate()
    return wait_until(lambda: list_group_processes(process, substring=".lock"))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_sweep(start, stop):
    process = start(
        "caml-train", "-m", "hydra.sweep.dir=sweep", "hydra.launcher.n_jobs=2", *ENDLESS, *WATCHED
    )
    wait_for_workers(process)
    process.send_signal(stop)
    wait_until(lambda: not list_group_processes(process), seconds=20)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (143 if stop == signal.SIGTERM else -stop)


def test_a_killed_worker_gets_one_message(cli, start):
    process = start(
        "caml-train", "-m", "hydra.sweep.dir=sweep", "hydra.launcher.n_jobs=2", *ENDLESS, *WATCHED
    )
    os.kill(wait_for_workers(process)[0], signal.SIGKILL)
    _, err = process.communicate(timeout=60)
    assert "Traceback" not in err and "Error: a worker was killed" in err
    assert "unfinished" in cli.succeed("report", "runs=sweep").out


def test_submitit_requeues_and_resumes_a_job_after_each_signal(cli, start):
    job = ("dataset.tasks=12", "dataset.samples_per_task=600", "evaluation.cells=metrics")
    launcher = ("hydra/launcher=submitit_local", "checkpoint_seconds=1000")
    process = start("caml-train", "-m", "hydra.sweep.dir=sweep", *launcher, *job)
    saved = set()
    for attempt, stop in enumerate([signal.SIGUSR2, signal.SIGTERM], 1):

        def is_learning(attempt=attempt):
            events = [path for path in Path("sweep").glob("*/events*") if path.stat().st_size > 300]
            return len(events) == attempt or process.poll() is not None

        wait_until(is_learning)
        (worker,) = list_group_processes(process, substring=".lock")
        os.kill(worker, stop)
        wait_until(lambda worker=worker: worker not in list_group_processes(process))
        saved |= {path.read_bytes() for path in Path("sweep").glob("*/*/last.ckpt")}
        assert len(saved) == attempt and not any(Path("sweep").glob("*/results.json"))
    out, err = process.communicate(timeout=200)
    assert process.returncode == 0 and "1 of 1 jobs finished" in out, err
    (results,) = Path("sweep").glob("*/results.json")
    assert json.loads(results.read_text())["accuracy"] == cli.train(*job).results["accuracy"]


@pytest.mark.python314
def test_a_sweep_joins_a_running_ray_cluster(cli, start):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        environment = os.environ | {
            "RAY_TMPDIR": home,  # where address=auto looks
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),  # of this cluster alone
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps every Ray socket on loopback
        }
        environment.pop("RAY_ADDRESS", None)
        head = start(
            "ray", "start", "--head", "--block", f"--port={port}",
            "--node-ip-address=127.0.0.1", "--num-cpus=1", "--object-store-memory=80000000",
            "--include-dashboard=false", "--disable-usage-stats",
            cwd=home, env={k: v for k, v in environment.items() if k != "CAML_DATA_DIR"},
        )  # fmt: skip
        address = Path(home, "ray", "ray_current_cluster")
        wait_until(lambda: (address.exists() and address.read_text()) or head.poll() is not None)
        assert head.poll() is None, head.communicate()
        assert address.read_text().strip() == f"127.0.0.1:{port}"
        job = (*SHORT[::2], "dataset=omniglot", "dataset.classes_per_task=2")
        launcher = ("hydra/launcher=ray", "hydra.launcher.ray.init.address=auto")
        process = start(
            "caml-train", "-m", "hydra.sweep.dir=sweep", *launcher, *job, env=environment
        )
        out, err = process.communicate(timeout=200)
        head.terminate()
        head.wait(60)
    assert process.returncode == 0 and "1 of 1 jobs finished" in out, err
    (results,) = Path("sweep").glob("*/results.json")
    assert json.loads(results.read_text())["accuracy"] == cli.train(*job).results["accuracy"]


def build_launcher(*overrides):
    from caml.sweeps.launchers import configure_launcher

    with initialize_config_module("caml.conf"):
        config = compose("train", list(overrides), return_hydra_config=True)
        configure_launcher(config)
        # Hydra refuses a job whose launcher differs from the sweep's.
        loader = GlobalHydra.instance().config_loader()
        return loader.load_sweep_config(config, list(config.hydra.overrides.task)).hydra.launcher


@pytest.mark.python314
def test_cluster_launchers_request_a_gpu_and_requeues_unless_overridden():
    ray = ("hydra/launcher=ray", "hydra.launcher.ray.init.address=auto")
    gpu, slurm = "trainer.accelerator=cuda", "hydra/launcher=submitit_slurm"
    assert build_launcher(*ray).ray.remote == {}
    assert build_launcher(*ray, gpu).ray.remote == {"num_gpus": 1}
    shared = build_launcher(*ray, gpu, "+hydra.launcher.ray.remote.num_gpus=0.25")
    assert shared.ray.remote == {"num_gpus": 0.25}
    assert build_launcher(slurm, gpu).gpus_per_node == 1 and build_launcher(slurm).max_num_timeout
    assert build_launcher(slurm, "hydra.launcher.max_num_timeout=0").max_num_timeout == 0
