"""The settings that resolve what a file leaves ambiguous."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from caml.errors import InputError

# These are awkward to type on a command line.
_MARKS = {"comma": ",", "point": ".", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    delimiter: str | None = None
    decimal: str | None = None
    date_format: str | None = None  # as for strptime
    encoding: str | None = None
    header_line: int | None = None  # counted from 1; 0 for a file without a header
    multiline: bool | None = (
        None  # whether a quoted cell may span lines; None: yes, unless ambiguous
    )
    missing: Sequence[str] | None = None  # what a missing cell holds, if it is not empty
    categories: Sequence[str] = ()  # columns to read as categories, whatever they look like

    def __post_init__(self) -> None:
        for name in ("delimiter", "decimal"):
            object.__setattr__(self, name, _MARKS.get(getattr(self, name), getattr(self, name)))
        for name in ("missing", "categories"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, to_strings(getattr(self, name)))
        if (mark := self.delimiter) is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise InputError(f"dataset.delimiter must be one character, or tab, not {mark!r}")
        if self.header_line is not None and self.header_line < 0:
            raise InputError(f"dataset.header_line must be 0 or more, not {self.header_line}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"dataset.decimal must be point or comma, not {self.decimal!r}")
        if self.date_format is not None and "%y" not in self.date_format.lower():
            raise InputError(f"dataset.date_format must be like %d/%m/%Y, not {self.date_format!r}")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"dataset.encoding={self.encoding} is not a known encoding") from None


def to_strings(values: Any) -> tuple[str, ...]:
    """Convert a list setting, which may also be one value or None, to strings."""
    values = () if values is None else values
    return tuple(map(str, [values] if isinstance(values, str | int | float) else values))
