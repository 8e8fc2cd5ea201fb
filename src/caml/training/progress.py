"""What a run tells of itself while it works. This one says nothing."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pytorch_lightning import Callback

from caml.data.episodes import Episodes
from caml.data.ordered_stream import OrderedStream
from caml.data.stream import TaskStream


class Progress:
    """`swept` holds a sweep's job's values of the settings that vary; a single run has None."""

    def __init__(self, swept: dict[str, Any] | None = None) -> None:
        self.swept = swept

    @property
    def in_sweep(self) -> bool:
        return self.swept is not None

    def print_message(self, text: str) -> None:
        pass

    @contextmanager
    def track_training(
        self, data: TaskStream | OrderedStream | Episodes, unit: str
    ) -> Iterator[Callback]:
        yield Callback()

    def track(self, items: range, description: str) -> Iterable[int]:
        return items
