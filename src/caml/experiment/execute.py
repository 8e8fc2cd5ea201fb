"""Taking a run from its settings to its results file."""

import platform
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from caml.config.messages import describe_error
from caml.config.resolution import is_representation_run
from caml.config.schema import TIMM_MODEL, RunConfig, is_stored_encoder
from caml.errors import InputError
from caml.experiment.representation_run import RepresentationRun
from caml.experiment.result import Result
from caml.experiment.stream_run import StreamRun
from caml.files import compute_file_digest
from caml.reporting.dashboard import SynchronousSummaryWriter, log_results
from caml.storage.checkpoints import read_checkpoint
from caml.storage.directory import ALGORITHM_REVISION, RunDirectory
from caml.storage.provenance import compute_code_digests
from caml.training.process_state import preserve_process_state
from caml.training.progress import Progress

PACKAGES = ("caml-continual", "torch", "pytorch-lightning", "numba", "numpy", "hydra-core")


def execute_run(
    config: RunConfig,
    directory: RunDirectory | None,
    progress: Progress | None = None,
    fresh: bool = False,
) -> Result:
    """Start the run, or continue it, or read its results if it has finished.

    `fresh` refuses a directory that already holds a run. If what the run reads has changed since it
    began, a sweep sets it aside and starts again; otherwise that is an error.
    """
    progress = progress or Progress()
    with preserve_process_state():
        core_count = torch.get_num_threads()
        torch.set_num_threads(config.threads or core_count)
        # The digests precede the loading, so that a change in between is not missed.
        stored_runs = [
            config.from_run,
            config.encoder if is_stored_encoder(config.encoder) else None,
        ]
        checkpoint_files = [RunDirectory(Path(run)).checkpoint_file for run in stored_runs if run]
        files = [*checkpoint_files, Path(config.encoder_weights or "")]
        if config.model and config.model.get("_target_") == TIMM_MODEL and not config.from_run:
            files.append(Path(config.model["weights"] or ""))
        sources = {str(path): compute_file_digest(path) for path in files if path.is_file()}
        # All settings and data are checked before anything is written.
        resumed = None if fresh or progress.in_sweep else directory
        run = (
            RepresentationRun(config)
            if is_representation_run(config)
            else StreamRun(config, resumed)
        )
        thread_count = config.threads or (core_count if run.gains_from_threads else 1)
        torch.set_num_threads(thread_count)
        run.config = run.config.replace(threads=thread_count)
        settings = run.config.to_dict()
        sources |= compute_code_digests(settings, checkpoint_files)
        identity = {
            "config": settings,
            "data": run.data,
            "sources": sources,
            "revision": ALGORITHM_REVISION,
        }
        if directory:
            return _execute_in(directory, run, identity, progress, fresh)
        return Result(
            identity | _collect_versions() | run.run(None, None, progress), None, run.trained
        )


def _collect_versions() -> dict[str, Any]:
    return {"versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES}}


def _execute_in(
    directory: RunDirectory,
    run: StreamRun | RepresentationRun,
    identity: dict[str, Any],
    progress: Progress,
    fresh: bool,
) -> Result:
    config, in_sweep = identity["config"], progress.in_sweep
    with directory.lock_exclusively(wait=in_sweep):
        begun = directory.checkpoint_file.exists() or directory.results_file.exists()
        if fresh and (begun or directory.config_file.exists()):
            raise InputError(
                f"{directory.path} already holds a run; continue it with resume=, "
                "or choose another hydra.run.dir"
            )
        results = directory.read_intact_results()
        if changed := _describe_change(
            results or _read_initial_identity(directory), identity, in_sweep
        ):
            if not in_sweep:
                raise InputError(
                    f"{changed} has changed since the run in {directory.path} began; "
                    "restore it, or start a new run"
                )
            directory.set_aside()
        elif results:
            return Result(results, directory.path, finished_earlier=True)
        directory.write_config(config)
        directory.write_status(identity)
        progress.print_message(f"{config['dataset']['name']}: {run.data['description']}")
        try:
            with SynchronousSummaryWriter(str(directory.path)) as writer:
                results = identity | _collect_versions() | run.run(directory, writer, progress)
                log_results(writer, results, directory, progress.swept)
            directory.write_results(results)
        except Exception as error:
            with suppress(InputError):  # the disk may be what failed
                directory.write_status(identity | {"failure": describe_error(error) or repr(error)})
            raise
    return Result(results, directory.path, run.trained)


def _read_initial_identity(directory: RunDirectory) -> dict[str, Any] | None:
    """What the directory's checkpoint was learned from, if it has one."""
    if not directory.checkpoint_file.exists():
        return None
    return directory.read_status() or {
        "data": {"fingerprint": read_checkpoint(directory.checkpoint_file).get("fingerprint")}
    }


def _describe_change(
    before: dict[str, Any] | None, now: dict[str, Any], strict: bool
) -> str | None:
    """With `strict`, a run from another revision of the algorithms counts as changed."""
    if before is None:
        return None
    if strict and before.get("revision") != now["revision"]:
        return "the revision of the algorithms"
    # Runs of format 1 did not record their sources.
    sources, earlier = now["sources"], before.get("sources", now["sources"])
    # Compared by content alone, so that a directory of plug-ins may move.
    if different := set(sources.values()) ^ set(earlier.values()):
        paths = (
            path for path, digest in (*sources.items(), *earlier.items()) if digest in different
        )
        return next(paths)
    # A fingerprint that covers more than it did in format 1 starts with the earlier one.
    same_data = now["data"]["fingerprint"].startswith(str(before["data"]["fingerprint"]))
    return None if same_data else "the data, or the way it is read,"
