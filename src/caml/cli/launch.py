"""Starting a Hydra application so that paths need no quotes and an error is one message."""

import io
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps

import hydra
from hydra.errors import ConfigCompositionException
from omegaconf import DictConfig

from caml.config.messages import describe_error
from caml.config.overrides import prepare_override
from caml.errors import redirect_warnings
from caml.training.signals import install_signal_handler, raise_interrupt

# The classes that a config may name for Hydra itself to instantiate: callbacks and launchers.
HYDRA_TARGETS = ("caml.cli.*", "hydra.experimental.callbacks.*", "hydra_plugins.*")


def launch_command(config_name: str, task: Callable[[DictConfig], None]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has ± and Δ
    debugging = os.environ.get("HYDRA_FULL_ERROR") == "1"
    sweeping = bool({"-m", "--multirun"} & set(sys.argv))
    original_argv = sys.argv
    sys.argv = [sys.argv[0], *(prepare_override(argument, sweeping) for argument in sys.argv[1:])]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise its errors, for report_errors

    # Hydra would print its own line before an error that propagates from the task.
    @wraps(task)
    def run_task(config: DictConfig) -> None:
        with report_errors(debugging):
            task(config)

    try:
        with report_errors(debugging), install_signal_handler(signal.SIGTERM, raise_interrupt):
            decorate = hydra.main("pkg://caml.conf", config_name, execution_whitelist=HYDRA_TARGETS)
            _run_application(decorate(run_task))
    finally:
        sys.argv = original_argv
        os.environ["HYDRA_FULL_ERROR"] = str(int(debugging))


def _run_application(application: Callable[[], None]) -> None:
    """Hydra takes its mode from the arguments alone, so a sweep's preset gets `-m` added."""
    try:
        return application()
    except ConfigCompositionException as error:
        if not str(error).startswith("hydra.mode changed"):
            raise
    sys.argv.append("--multirun")
    application()


@contextmanager
def report_errors(debugging: bool = False) -> Iterator[None]:
    try:
        with redirect_warnings(lambda warning: print(f"Warning: {warning}", file=sys.stderr)):
            yield
    except Exception as error:
        if debugging or not (message := describe_error(error)):
            raise
        sys.exit(f"Error: {message}")
    except KeyboardInterrupt as stop:
        sys.exit(getattr(stop, "exit_code", 130))


def import_from_config_dirs(sources: Sequence[DictConfig]) -> None:
    """Add each --config-dir to sys.path, so that it can hold the user's classes too."""
    for source in sources:
        if source.provider == "command-line" and source.path not in sys.path:
            sys.path.append(source.path)
