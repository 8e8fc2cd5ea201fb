"""A table file with a column of labels."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from caml.data.holdout import Part
from caml.data.ordered_stream import OrderedStream, Piece
from caml.data.scaling import InputSpec
from caml.data.scenario import Labelled, Order, Scenario
from caml.data.stream import TaskStream
from caml.errors import DataWarning, InputError, check_size, checked, emit_warning
from caml.io.tables.reading import ReadOptions, to_strings
from caml.io.tables.rows import DEDICATED_SLOTS
from caml.io.tables.table import Table
from caml.preprocessing.raw_tables import select_table_preprocessor
from caml.preprocessing.tables import TablePreprocessor

Name = str | int
Names = Sequence[str | int | float] | str | int | float
# A later file is read with these as the first one was, unless the user gives others.
REMEMBERED = ("label", "time", "task", "missing", "categories", "label_time", "weight")


class TableFile(Scenario):
    """The settings from `delimiter` on settle what a file leaves ambiguous."""

    @checked
    def __init__(
        self,
        path: Path,
        label: Name | None = None,
        time: Name | None = None,
        task: Name | None = None,
        ignore: Names | None = None,
        order: Order = "given",
        delimiter: str | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        encoding: str | None = None,
        header_line: int | None = None,
        missing: Names | None = None,
        categories: Names | None = None,
        multiline: bool | None = None,
        label_time: Name | None = None,
        weight: Name | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(path, order=order, **settings)
        self.ignore = ignore
        self.roles = dict(
            zip(
                REMEMBERED,
                (label, time, task, missing, categories, label_time, weight),
                strict=True,
            )
        )
        self.spelling: dict[str, Any] = {
            "delimiter": delimiter,
            "decimal": decimal,
            "date_format": date_format,
        }
        self.spelling |= {"encoding": encoding, "header_line": header_line, "multiline": multiline}
        self.table: Table | None = None

    def stream(self, seed: int, stored: InputSpec | None = None) -> TaskStream | OrderedStream:
        self._open_table(stored)
        return super().stream(seed, stored)

    def class_split(self, stored: InputSpec | None = None) -> Any:
        self._open_table(stored)
        return super().class_split(stored)

    def _open_table(self, stored: InputSpec | None) -> None:
        if stored and not stored.reading:
            raise InputError(f"the stored run takes {stored.describe()}, not a table")
        given = {key: value for key, value in self.roles.items() if value is not None}
        if stored:
            self.roles |= {key: stored.reading.get(key) for key in REMEMBERED} | given
            declared = (
                *to_strings(stored.reading.get("categories")),
                *to_strings(given.get("categories")),
            )
            self.roles["categories"] = list(dict.fromkeys(declared)) or None
        ignored = (
            *to_strings(stored.reading.get("ignore") if stored else None),
            *to_strings(self.ignore),
        )
        # `ignore` is kept only so that a copy of the run can be fitted again on the same columns.
        self.reading = self.roles | {"ignore": list(dict.fromkeys(ignored))}
        for key in ("label_time", "weight"):
            if self.roles[key] == "":  # it unsets the stored run's
                self.roles[key] = self.reading[key] = None
            if self.order != "given" and self.roles[key] is not None:
                raise InputError(
                    f"dataset.{key} needs dataset.order=given; dataset.{key}= unsets it"
                )
        if self.delay and self.roles["label_time"] is not None:
            raise InputError("dataset.delay and dataset.label_time exclude each other")
        encoder = stored.create_table_preprocessor() if stored else None
        self.table = table = open_table(
            self.path,
            encoder,
            self.roles | self.spelling | {"ignore": self.ignore, "has_classes": self.has_classes},
        )
        if self.roles["label"] is None:
            raise InputError(
                f"dataset.label is required: one of {', '.join(map(repr, table.names))}"
            )
        if not table.get_profile().labels:
            raise InputError(f"{self.path} has no row with a label")
        self.notes = table.describe_columns()
        table.emit_warnings()
        is_raw = encoder.is_raw if encoder else self.gives_raw_tables
        for name, count in () if is_raw else table.get_profile().categories.items():
            if count > DEDICATED_SLOTS:
                emit_warning(
                    f"column {name!r} has {count:,} categories, and this learner tells only the "
                    f"first {DEDICATED_SLOTS} apart. experiment=tables learns each by itself",
                    DataWarning,
                )
        if self.has_classes and (label_type := table.get_label_type()):
            self.label_values = {name: label_type(name) for name in table.get_profile().labels}

    def _build_encoder(self, stored: InputSpec | None) -> TablePreprocessor:
        assert self.table
        kind = select_table_preprocessor(self.gives_raw_tables)
        encoder = (stored and stored.create_table_preprocessor()) or kind(self.table.columns)
        encoder.set_columns(self.table.columns)  # with this file's spellings
        return encoder

    def read(self) -> Labelled:
        assert self.table
        profile, codes = (
            self.table.get_profile(),
            [(c.labels, c.tasks) for c in self.table.read_chunks()],
        )
        labels = np.concatenate([labels.codes for labels, _ in codes if labels])
        known, tasks = labels >= 0, None
        if last := codes[-1][1]:
            tasks = np.array(last.names)[np.concatenate([t.codes for _, t in codes if t])[known]]
        names = np.array(list(profile.labels))[labels[known]]
        parts, keys = np.full(len(names), Part.TRAIN), profile.row_keys[known]
        return Labelled(names, tasks, parts, partial(self._load_rows, known), lambda: keys)

    def _load_rows(
        self, known: np.ndarray, training: np.ndarray, stored: InputSpec | None
    ) -> tuple[np.ndarray, InputSpec]:
        """Scaled by all the training rows, since no order in time is at stake."""
        assert self.table
        encoder, start = self._build_encoder(stored), 0
        check_size(4 * len(known) * encoder.width, f"{self.path}, once it is encoded,")
        trains = np.zeros(len(known), bool)
        trains[np.flatnonzero(known)[training]] = True
        untrained = type(encoder)(encoder.columns, encoder.fixed_scaling)
        for chunk in self.table.read_chunks():
            rows = np.flatnonzero(trains[start : start + len(chunk)])
            (encoder if encoder.is_raw else untrained).transform(chunk[rows], learn=True)
            start += len(chunk)
        if not encoder.is_raw:  # a stored run's other columns keep their scaling
            encoder.fill_empty_columns(untrained)
        raw = np.concatenate(
            [encoder.transform(chunk, learn=False) for chunk in self.table.read_chunks()]
        )
        return raw[known], InputSpec.from_table(encoder, self.reading)

    def create_ordered_stream(self, stored: InputSpec | None) -> OrderedStream:
        assert self.table
        table, profile, encoder = self.table, self.table.get_profile(), self._build_encoder(stored)
        length = self.compute_ordered_length(profile.rows - profile.unlabelled)

        def read(is_read: np.ndarray) -> Iterator[Piece]:
            start = 0
            for chunk in table.read_chunks():
                mask, start = is_read[start : start + len(chunk)], start + len(chunk)
                rows = start - len(chunk) + np.flatnonzero(mask)
                chunk = chunk if mask.all() else chunk[mask]
                inputs, tasks = encoder.transform(chunk, learn=True), chunk.tasks
                assert chunk.labels
                known, scalings = np.flatnonzero(chunk.labels.codes >= 0), encoder.row_scalings
                yield Piece(
                    inputs[known],
                    chunk.labels.codes[known],
                    None if tasks is None else tasks.codes[known],
                    None if scalings is None else scalings[known],
                    {k: v[known] for k, v in (chunk.get_details() | {"rows": rows}).items()},
                )
                if not is_read[start:].any():
                    return

        roles = ("time", "label_time", "weight")
        details = [f"{role}s" for role in roles if self.roles[role] is not None]
        tasks = list(dict.fromkeys(name for name, _ in profile.task_runs))
        spec = InputSpec.from_table(encoder, self.reading)
        return OrderedStream(
            read, length, profile.row_keys, profile.is_labelled, list(profile.labels), tasks, spec,
            profile.fingerprint, self.notes, self.delay, encoder, details=details,
        )  # fmt: skip


def open_table(source: Any, encoder: TablePreprocessor | None, settings: dict[str, Any]) -> Table:
    """A file or a frame, with the columns of a stored run's `encoder` if there is one."""
    given = {key: value for key, value in settings.items() if value is not None}
    reading = ReadOptions(**{key: given.pop(key) for key in vars(ReadOptions()) if key in given})
    return Table(source, reading, encoder.columns if encoder else None, **given)
