"""Labelled text: a table's columns, or a directory of text files for each class."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from caml.data.datasets.layout import infer_annotations
from caml.data.datasets.table import Name, Names
from caml.data.holdout import Part
from caml.data.scaling import InputSpec
from caml.data.scenario import Labelled, Scenario
from caml.errors import DataWarning, InputError, checked, emit_warning
from caml.io.images.listing import walk_directory
from caml.io.tables.reading import ReadOptions, to_strings
from caml.io.tables.text_columns import TextRows, read_text_rows
from caml.preprocessing.labels import extend_classes

TEXT_SUFFIX = re.compile(r"\.(txt|md|eml)$", re.I)


class TextFiles(Scenario):
    """Labelled text, which needs a text encoder.

    Parameters
    ----------
    path : Path
        A table in any format, or a directory with the layout of `ImageFolder`.
    label : str, default=None
        The table's column of labels.
    text : str or list of str, default=None
        Its columns of text. None takes those that hold free text.
    test_path : Path, default=None
        The test examples, in the same form. None holds out `test_fraction` of `path`.
    delimiter, encoding, header_line, multiline, missing : default=None
        As for `TableFile`. `encoding` also applies to text files, which are UTF-8 by default.
    **settings
        The order, tasks, hold-out and defects, as in `Scenario`.
    """

    @checked
    def __init__(
        self,
        path: Path,
        label: Name | None = None,
        text: Names | None = None,
        test_path: Path | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        header_line: int | None = None,
        multiline: bool | None = None,
        missing: Names | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(path, **settings)
        self.test_path = test_path and test_path.expanduser()
        self.scores_copies = test_path is not None  # a given test set is scored whole
        self.reading: dict[str, Any] = {"label": label, "text": text, "missing": missing}
        self.reading |= {"delimiter": delimiter, "encoding": encoding}
        self.reading |= {"header_line": header_line, "multiline": multiline}

    def stream(self, seed: int, stored: InputSpec | None = None) -> Any:
        if not stored or stored.text is None:
            raise InputError("dataset=text needs a text encoder: encoder=hf:NAME or encoder=ngrams")
        if self.order == "given":
            raise InputError("dataset.order=given is not for text; choose another order")
        given = {key: value for key, value in self.reading.items() if value is not None}
        self.reading = {key: stored.text.get(key) for key in ("label", "text", "missing")} | given
        return super().stream(seed, stored)

    def read(self) -> Labelled:
        texts, labels, tasks, parts = self._read_examples(self.path)
        if self.test_path:
            if Part.TEST in parts:
                raise InputError(f"{self.path} has a test part, so leave dataset.test_path out")
            test_texts, test_labels, test_tasks, _ = self._read_examples(self.test_path)
            names = list(dict.fromkeys(test_labels))
            classes, indices = extend_classes(list(dict.fromkeys(labels)), names, from_file=True)
            spellings = dict(zip(names, indices, strict=True))
            texts, tasks = texts + test_texts, tasks + test_tasks
            labels = labels + [classes[spellings[name]] for name in test_labels]
            parts = parts + [Part.TEST] * len(test_texts)
        raw = np.array(texts, object)

        def load(_: np.ndarray, stored: InputSpec | None) -> tuple[np.ndarray, InputSpec]:
            if not stored:
                raise InputError("a representation learner takes images or features, not text")
            return raw, replace(stored, text=self.reading)

        return Labelled(
            np.array(labels), np.array(tasks) if any(tasks) else None, np.array(parts), load
        )

    def _read_examples(self, path: Path) -> tuple[list[str], list[str], list[str], list[Part]]:
        """The texts, labels, tasks and parts. Examples without a text or a label are left out."""
        if files := list_text_files(path):
            found = infer_annotations(path, files, None)
            rows = [(read_text_file(f, self.reading), *found[d]) for d in found for f in files[d]]
        else:
            if self.reading["label"] is None:
                raise InputError(f"dataset.label is required: the column of {path} to predict")
            table = read_text_table(path, self.reading, has_labels=True)
            self.reading["text"] = table.columns
            self.notes = [f"Text: {', '.join(map(repr, table.columns))}"]
            self.notes += [f"Not used: {', '.join(map(repr, table.unused_columns))}"] * bool(
                table.unused_columns
            )
            rows = [
                (text, Part.TRAIN, None, label or "")
                for text, label in zip(*table[:2], strict=True)
            ]
        kept = [
            (text, label, task or "", part) for text, part, task, label in rows if text and label
        ]
        if not kept:
            raise InputError(f"{path} has no example with both a text and a label")
        if len(kept) < len(rows):
            count = len(rows) - len(kept)
            emit_warning(f"{count:,} examples of {path} lack a text or a label", DataWarning)
        texts, labels, tasks, parts = map(list, zip(*kept, strict=True))
        return texts, labels, tasks, parts


def list_text_files(path: Path) -> dict[Path, list[Path]]:
    """By directory. Empty unless `path` is a directory that holds some, at any depth."""
    directories = walk_directory(path, suffix=TEXT_SUFFIX) if path.is_dir() else {}
    return {directory: files for directory, files in directories.items() if files}


def read_text_file(path: Path, reading: Mapping[str, Any]) -> str:
    encoding = ReadOptions(encoding=reading.get("encoding")).encoding or "utf-8-sig"
    try:
        return path.read_text(encoding).strip()
    except UnicodeError as error:
        raise InputError(f"{path} is not text in {encoding}; set dataset.encoding=") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_text_table(
    table: Any,
    reading: Mapping[str, Any],
    has_labels: bool,
    keep: Sequence[str] = (),
    is_query: bool = False,
) -> TextRows:
    """A file or a frame, with the settings of `TextFiles` in `reading`."""
    options = ReadOptions(
        **{k: v for k, v in reading.items() if k in vars(ReadOptions()) and v is not None}
    )
    label = str(reading["label"]) if has_labels else None
    return read_text_rows(table, options, to_strings(reading.get("text")), label, keep, is_query)
