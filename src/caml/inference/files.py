"""Putting the files that users name before a trained run."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from caml.data.datasets.table import open_table
from caml.errors import InputError
from caml.inference.inputs import CELL_SETTINGS, FILE_SETTINGS, as_examples
from caml.inference.reading import ExampleReader
from caml.inference.suspects import can_find_suspects, find_suspects
from caml.inference.trained import TrainedRun
from caml.io.images.decoding import UnreadableImagesError
from caml.io.tables.rows import CodedCells
from caml.preprocessing.labels import encode_labels


class PredictionBatch(NamedTuple):
    """Some inputs, and what the run makes of them."""

    names: Sequence[str]
    inputs: Any
    labels: tuple[list[str], np.ndarray] | None  # the distinct ones, and each input's place
    outputs: np.ndarray  # probabilities, or regressed values
    novelty: np.ndarray
    kept: Sequence[Sequence[str]] = ()  # a table's columns that the user wants beside the answers


class FilePredictor:
    """With `labelled`, it takes the labels too, and only the test part where one is marked.

    It then leaves out the examples that the run has learned.
    """

    def __init__(
        self,
        run: TrainedRun,
        task: int | None = None,
        labelled: bool = False,
        class_level: int | None = None,
        table_settings: dict[str, Any] | None = None,
        as_next: bool = False,
    ) -> None:
        self.as_next = as_next
        self.table_settings = {k: v for k, v in (table_settings or {}).items() if v is not None}
        self.run, self.task, self.labelled = run, task, labelled
        self.reader = ExampleReader(run, self.table_settings, class_level, prefers_test=True)
        self.suspects: dict[str, dict[str, Any]] = {}  # among the learned examples, by name
        self.learned_count = 0  # of the labelled examples that were left out
        self.unreadable: dict[Path, str] = {}  # the images that were left out, and why

    def assess(self, paths: Sequence[Path]) -> Iterator[PredictionBatch]:
        if not paths:
            raise InputError("inputs= names no files")
        for path in paths:
            if not path.exists():
                raise InputError(f"inputs={path} does not exist")
        for path in dict.fromkeys(paths) if self.labelled else paths:
            if self.run.raw_spec.text is not None:
                yield from self._predict_texts(path)
            elif self.run.spec.reading and path.suffix.lower() != ".npz":
                yield from self._predict_table(path)
            elif self.table_settings:
                raise InputError(
                    f"{min(self.table_settings)} is for tables, and this run takes none"
                )
            else:
                yield from (
                    self._predict_arrays(path)
                    if path.suffix.lower() == ".npz"
                    else self._predict_images(path)
                )

    def _predict_table(self, path: Path) -> Iterator[PredictionBatch]:
        remembered = ("label", *CELL_SETTINGS, *FILE_SETTINGS)
        settings = {key: self.run.spec.reading.get(key) for key in remembered} | self.table_settings
        if not self.labelled:  # a row needs no label to be predicted
            settings.pop("label", None)
        if self.labelled and settings["label"] is None:
            raise InputError("dataset.label= is required: the run does not know the label's column")
        if self.labelled:  # the time tells a later row from a learned one with the same cells
            settings["time"] = self.run.spec.reading.get("time")
        settings |= {"is_query": True, "has_classes": self.run.objective.has_classes}
        table, start = open_table(path, self.run.table, settings), 0
        # First, because a fault in a late row must not leave half of the answers in a pipe.
        profile, log = table.get_profile(), self.run.example_log
        is_used = np.ones(profile.rows, bool)
        if self.labelled:
            was_learned = log.find_unscorable(profile.row_keys, are_images=False)
            is_used = profile.is_labelled & ~was_learned
            self.learned_count += int(np.sum(profile.is_labelled & was_learned))
        for chunk in table.read_chunks():
            rows = np.flatnonzero(is_used[start : start + len(chunk)])
            names = [f"{path}[{row}]" for row in (start + rows).tolist()]
            start, chunk = start + len(chunk), chunk[rows]
            labels = (
                encode_labels(np.array(chunk.labels.names)[chunk.labels.codes])
                if chunk.labels
                else None
            )
            if len(chunk):
                answers = self.run.assess(chunk, self.task, self.as_next)
                yield PredictionBatch(
                    names, chunk, labels, *answers, [v.tolist() for v in chunk.kept.values()]
                )

    def _predict_texts(self, path: Path) -> Iterator[PredictionBatch]:
        names, texts, labels, kept = self.reader.read_texts(path, self.labelled)
        known = None
        if self.labelled and texts:
            rows = self._select_unlearned(names, np.array(texts, object), labels)
            names, texts = [names[row] for row in rows], [texts[row] for row in rows]
            known = encode_labels([labels[row] for row in rows])
        if texts:
            yield PredictionBatch(names, texts, known, *self.run.assess(texts, self.task), kept)

    def _predict_arrays(self, path: Path) -> Iterator[PredictionBatch]:
        inputs, given = self.reader.read_arrays(path, self.labelled)
        names, labels = [f"{path}[{row}]" for row in range(len(inputs))], None
        if self.labelled:
            rows = self._select_unlearned(names, inputs, given, f"{path}: y")
            names, inputs = [names[row] for row in rows], inputs[rows]
            labels = encode_labels(given[rows])
        if len(inputs):
            yield PredictionBatch(
                names, inputs, labels, *self.run.assess(inputs, self.task, self.as_next)
            )

    def _predict_images(self, path: Path) -> Iterator[PredictionBatch]:
        labels = self.reader.list_images(path, self.labelled)
        while files := [file for file in labels if file not in self.unreadable]:
            rows, known, learned_count = np.arange(len(files)), None, self.learned_count
            try:
                examples = as_examples(files, self.run.raw_spec, None)
                if self.labelled:
                    rows = self._select_unlearned(files, examples, [labels[file] for file in files])
                    files = [files[row] for row in rows]
                    known = encode_labels([labels[file] for file in files])
                answers = self.run.assess(examples[rows], self.task)
            except UnreadableImagesError as error:
                self.unreadable |= error.failures
                self.learned_count = learned_count
            else:
                yield from [PredictionBatch(list(map(str, files)), files, known, *answers)] * bool(
                    files
                )
                return

    def _select_unlearned(
        self, names: Sequence[Any], inputs: Any, labels: Any, what: str = "y"
    ) -> np.ndarray:
        classes, codes = encode_labels(labels, what)
        was_learned = self.run.find_learned(inputs, CodedCells(codes, classes))
        self.learned_count += int(was_learned.sum())
        if len(rows := np.flatnonzero(was_learned)) and can_find_suspects(self.run):
            found = find_suspects(self.run, inputs[rows], CodedCells(codes[rows], classes))
            self.suspects |= {str(names[rows[index]]): suspect for index, suspect in found.items()}
        return np.flatnonzero(~was_learned)
