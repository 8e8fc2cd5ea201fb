"""A run's progress bars and final summary in a terminal."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from pytorch_lightning import Callback
from pytorch_lightning.callbacks import LambdaCallback
from rich import progress
from rich.console import Console

from caml.data.episodes import Episodes
from caml.data.ordered_stream import OrderedStream
from caml.data.stream import TaskStream
from caml.experiment.result import Result
from caml.reporting.formats import format_interval, format_text_table
from caml.reporting.metrics import Results, get_metric_titles, get_missing_metrics
from caml.training.progress import Progress

MAX_SHOWN_EVENTS = 5


class Terminal(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True)

    def print_message(self, text: str) -> None:
        print(text)

    @contextmanager
    def track_training(
        self, data: TaskStream | OrderedStream | Episodes, unit: str
    ) -> Iterator[Callback]:
        if not data.length:
            yield Callback()
            return
        remaining = progress.TimeRemainingColumn(elapsed_when_finished=True)
        columns = "Learning", progress.BarColumn(), progress.MofNCompleteColumn(), unit, remaining
        with progress.Progress(*columns, console=self._console, refresh_per_second=4) as bar:
            update = partial(bar.update, bar.add_task("", total=data.length))
            yield LambdaCallback(on_train_batch_end=lambda *_: update(completed=data.position))

    def track(self, items: range, description: str) -> Iterable[int]:
        return progress.track(items, description, console=self._console)

    def print_summary(self, result: Result) -> None:
        results = result.results
        print(f"Run folder: {result.folder}\n\n{_describe_run(results)}")
        if not results["metrics"]:
            print("Nothing was held out, so there are no metrics.")
            return
        widths = {name: c["half_width"][-1] for name, c in results.get("curves", {}).items()}
        is_error = results["config"].get("objective", {}).get("has_classes") is False
        titles = get_metric_titles([results])
        cells = [
            "missing" if value is None else format_interval(value, widths.get(name), is_error)
            for name, value in results["metrics"].items()
        ]
        print(format_text_table([titles[name] for name in results["metrics"]], [cells]))
        for name, reason in get_missing_metrics(results).items():
            print(f"{titles[name]} is missing: {reason}.")
        if events := results.get("drift"):
            rest = " (results.json has the earlier ones)" * (len(events) > MAX_SHOWN_EVENTS)
            print(f"\nDrift{rest}:", *map(_describe_drift, events[-MAX_SHOWN_EVENTS:]), sep="\n  ")


def _describe_drift(event: Results) -> str:
    findings = [f"{', '.join(map(repr, event['columns'][:8]))} moved"] * bool(event["columns"])
    findings += ["the error rose"] * event["error_has_risen"]
    return f"from row {event['row']:,}: {'; '.join(findings)}"


def _describe_run(results: Results) -> str:
    config, precision = results["config"], results.get("precision", "32-true")
    priority = f" ({config['priority']['name']})" if "priority" in config else ""
    split = f"{config['dataset'].get('split', 'test')} split"
    if split == "test split" and results["metrics"].keys() & {"prequential", "repeat_last_mae"}:
        split = "in the given order"
    words = [f"{config['learner']['name']}{priority} on {config['dataset']['name']}", split]
    words += [f"seed {config['seed']}", f"{results['backend']} back end"]
    if config.get("batch", 1) != 1 or precision != "32-true":
        words += [f"batches of {config['batch']}"] if "batch" in config else []
        words += [precision, f"{config['threads']} thread{'s' * (config['threads'] > 1)}"]
    return ", ".join(words)
