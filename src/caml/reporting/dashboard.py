"""A run's entries in TensorBoard."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]
from torch.utils.tensorboard import FileWriter, SummaryWriter
from torch.utils.tensorboard.summary import hparams

from caml.files import convert_write_errors
from caml.reporting.metrics import get_measured_metrics
from caml.reporting.settings import Settings
from caml.storage.directory import RunDirectory, flatten_config


class SynchronousSummaryWriter(SummaryWriter):
    """Writes in the caller's thread. TensorBoard's own thread prints a traceback on a full disk."""

    file_writer: Any
    all_writers: Any

    def _get_file_writer(self) -> FileWriter:
        self.file_writer = self.file_writer or _SynchronousWriter(Path(self.log_dir))
        self.all_writers = {self.log_dir: self.file_writer}
        return self.file_writer


class _SynchronousWriter(FileWriter):
    def __init__(self, directory: Path) -> None:
        self.path = directory / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self.add_event(Event(file_version="brain.Event:2"))

    def add_event(self, event: Event, step: int | None = None, walltime: Any = None) -> None:
        event.wall_time, event.step = walltime or time.time(), int(step or 0)
        with convert_write_errors(self.path), self.path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())

    def flush(self) -> None:
        """Do nothing, because no event is buffered."""

    close = flush


def log_results(
    writer: SummaryWriter, results: dict[str, Any], directory: RunDirectory, swept: Settings | None
) -> None:
    """Log the figures, the metrics, and the `swept` settings or else all of them.

    HParams shows the first few scalars by name, so curves are logged under `through_time/`.
    """
    for path in sorted(directory.figures.glob("*.png")):
        with Image.open(path) as image:
            writer.add_image(path.stem, np.asarray(image.convert("RGB")), dataformats="HWC")
    for name, value in get_measured_metrics(results).items():
        writer.add_scalar(name, value)
    items = (swept or flatten_config(results["config"])).items()
    settings = {key: v if isinstance(v, int | float) else str(v) for key, v in items}
    # The first summary would fix the table's columns. Without it, those of all runs are shown.
    _, *session = hparams(settings, get_measured_metrics(results))
    assert writer.file_writer
    for summary in session:
        writer.file_writer.add_summary(summary)
