"""Reading the texts, images or arrays that users name for a trained run."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from caml.data.arrays import read_npz
from caml.data.datasets.image_directory import list_labelled_images
from caml.data.datasets.layout import infer_annotations
from caml.data.datasets.text import TEXT_SUFFIX, list_text_files, read_text_file, read_text_table
from caml.errors import InputError
from caml.inference.trained import TrainedRun
from caml.io.images.listing import walk_directory
from caml.io.tables.reading import to_strings


@dataclass
class ExampleReader:
    run: TrainedRun
    table_settings: dict[str, Any]
    class_level: int | None = None
    prefers_test: bool = False  # of labelled data with a test part, whether only that is read

    def read_digests(self, paths: Sequence[str], labelled: bool) -> tuple[list[str], list[Any]]:
        """The digests of the texts or images in `paths`, and with `labelled` their labels."""
        digests: list[str] = []
        all_labels: list[Any] = []
        inputs: Any
        for path in map(Path, paths):
            if not path.exists():
                raise InputError(f"{path} does not exist")
            if self.run.raw_spec.text is not None:
                _, inputs, labels, _ = self.read_texts(path, labelled)
            elif path.suffix.lower() == ".npz":
                inputs, labels = self.read_arrays(path, labelled)
            else:
                images = self.list_images(path, labelled)
                inputs, labels = list(images), list(images.values())
            if not len(inputs):
                raise InputError(f"{path} holds no {'labelled ' * labelled}example")
            digests += self.run.compute_digests(inputs)
            all_labels += list(labels) if labelled else []
        return digests, all_labels

    def read_texts(
        self, path: Path, labelled: bool
    ) -> tuple[list[str], list[str], list[str | None], Sequence[Sequence[str]]]:
        """The names, texts, labels and kept columns of a table, a text file or a directory.

        With `labelled`, an example without a text or a label is left out.
        """
        stored, directories = self.run.raw_spec.text or {}, list_text_files(path)
        reading = {key: stored.get(key) for key in ("text", "label", "missing")}
        reading |= self.table_settings
        kept: Sequence[Sequence[str]] = ()
        if directories or TEXT_SUFFIX.search(path.name):
            files: dict[Path, str | None]
            files = dict.fromkeys(chain(*directories.values()) if directories else [path])
            if labelled and directories:
                labels_by_directory = self._select_labels(
                    infer_annotations(path, directories, self.class_level)
                )
                files = {f: y for d, y in labels_by_directory.items() for f in directories[d]}
            names, labels = list(map(str, files)), list(files.values())
            texts = [read_text_file(file, reading) for file in files]
        else:
            if labelled and reading["label"] is None:
                raise InputError(
                    "dataset.label= is required: the run does not know the label's column"
                )
            keep = to_strings(reading.get("keep"))
            texts, labels, kept, *_ = read_text_table(path, reading, labelled, keep, is_query=True)
            names = [f"{path}[{row}]" for row in range(len(texts))]
        if not labelled:
            return names, texts, labels, kept
        rows = [row for row, text in enumerate(texts) if text and labels[row]]
        return [names[r] for r in rows], [texts[r] for r in rows], [labels[r] for r in rows], ()

    def read_arrays(self, path: Path, labelled: bool) -> tuple[np.ndarray, Any]:
        test_keys = ("x_test", "y_test") * self.prefers_test
        arrays = read_npz(path, ("x", "y", *test_keys) if labelled else ("x",))
        x, y = ("x_test", "y_test") if "x_test" in arrays else ("x", "y")
        for key in (x, y)[: 1 + labelled]:
            if key not in arrays:
                raise InputError(f"{path} has no array named {key!r}")
        if labelled and len(arrays[x]) != len(arrays[y]):
            raise InputError(f"{path}: {x} and {y} differ in length")
        # The first axis counts examples, so three axes are never one colour image.
        return arrays[x][:, None] if arrays[x].ndim == 3 else arrays[x], arrays.get(y)

    def list_images(self, path: Path, labelled: bool) -> dict[Path, str]:
        """Each image with its label, which is empty unless `labelled`."""
        if not labelled:
            directories = walk_directory(path) if path.is_dir() else {path.parent: [path]}
            if not any(directories.values()):
                raise InputError(f"{path} holds no images")
            return {file: "" for files in directories.values() for file in files}
        if not path.is_dir():
            raise InputError(f"{path} has no labels; give a folder of classes, or arrays")
        found = list_labelled_images(path, self.class_level, allow_empty_classes=True)
        return self._select_labels(found)

    def _select_labels(self, annotations: dict[Path, Any]) -> dict[Path, str]:
        first_part = max(a.part for a in annotations.values()) if self.prefers_test else 0
        return {path: a.label for path, a in annotations.items() if a.part >= first_part}
