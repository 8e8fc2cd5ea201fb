"""Corrections of a trained run. Each changes its ledger, and trains a new learner from that."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import batched, groupby
from typing import TYPE_CHECKING

import numpy as np

from caml.config.build import build_stream_learner
from caml.data.examples import compute_labelled_keys
from caml.data.stream import TaskStream
from caml.encoders.feature_cache import delete_cached_features
from caml.errors import DataWarning, InputError, OverlapWarning, StoredRunWarning, emit_warning
from caml.inference.confidence import Confidence
from caml.io.tables.rows import CodedCells
from caml.preprocessing.labels import extend_classes
from caml.seeds import Purpose, use_seed
from caml.training.example_log import ExampleLog
from caml.training.ledger import Ledger, LedgerRows, compute_digests
from caml.training.sample import ExampleSample

if TYPE_CHECKING:
    from caml.inference.trained import TrainedRun

CHUNK_LENGTH = 1000


def rename_classes(run: "TrainedRun", names: Mapping[str, str]) -> None:
    """All at once, so two classes can swap their names. Classes of one new name are merged."""
    rows, new_names = _get_rows(run), list(run.classes)
    for index, name in zip(_find_classes(run, list(names)), names.values(), strict=True):
        if not name.strip():
            raise InputError(f"the new name of the class {run.classes[index]!r} is empty")
        new_names[index] = name
    classes, indices = extend_classes([], new_names, warns=False)
    if len(classes) < len(new_names):
        _relearn(run, rows._replace(labels=indices[rows.labels]), classes)
    else:
        _set_classes(run, rows, classes)


def delete_examples(run: "TrainedRun", digests: Sequence[str], classes: Sequence[str]) -> int:
    """Those with these `digests`, and those of these `classes`. Returns their number."""
    rows, indices = _get_rows(run), _find_classes(run, classes)
    is_deleted = np.isin(rows.labels, indices) | (_match_examples(rows, digests) >= 0)
    kept = rows.select_rows(~is_deleted)
    if not kept.is_learned.any():
        raise InputError("that would delete every example that the run has learned")
    delete_cached_features(list(map(bytes.fromhex, rows.cache_keys[is_deleted])))
    _relearn(run, *_drop_empty_classes(kept, run.classes, [*rows.labels, *indices]))
    if run.config.encoder_epochs:
        emit_warning(
            "the encoder was tuned on the first task (encoder_epochs), so its weights keep what "
            "they learned from deleted examples of that task",
            StoredRunWarning,
        )
    return int(is_deleted.sum())


def relabel_examples(run: "TrainedRun", digests: Sequence[str], labels: CodedCells) -> int:
    rows = _get_rows(run)
    classes, indices = extend_classes(run.classes, labels.names, from_file=True)
    matches, given = _match_examples(rows, digests), indices[labels.codes]
    if len(set(zip(digests, given, strict=True))) > len(set(digests)):
        raise InputError("an example to relabel is given twice, with different labels")
    corrected = rows._replace(labels=rows.labels.copy())
    corrected.labels[matches >= 0] = given[matches[matches >= 0]]
    if count := int(np.sum(corrected.labels != rows.labels)):
        candidates = [*rows.labels, *range(len(run.classes), len(classes))]
        _relearn(run, *_drop_empty_classes(corrected, classes, candidates))
    return count


def apply_stream_labels(run: "TrainedRun", stream: TaskStream) -> int:
    """Relabel the examples that `stream` has only under other labels. Returns their number.

    If there are any, `run` also unlearns the stream's training examples, which it then teaches.
    """
    if not (run.ledger and (rows := run.ledger.get_rows())):
        return 0
    parts = stream.list_parts()
    classes, indices = extend_classes(run.classes, stream.classes, from_file=True, warns=False)
    digests, given = [d for part in parts for d in compute_digests(part)], defaultdict(list)
    for digest, label in zip(digests, np.concatenate([p.labels for p in parts]), strict=True):
        given[digest].append(indices[label])
    labels = [
        label if label in given.get(digest, [label]) else given[digest][0]
        for digest, label in zip(rows.digests, rows.labels, strict=True)
    ]
    if count := int(np.sum(labels != rows.labels)):
        corrected = rows._replace(labels=np.array(labels))
        corrected, classes = _drop_empty_classes(corrected, classes, rows.labels)
        removed = ", ".join(repr(name) for name in run.classes if name not in classes)
        emit_warning(
            f"{count:,} examples of the run in from_run= have a new label, and are relabelled"
            + f"; that removes the classes {removed}" * bool(removed),
            OverlapWarning,
        )
        is_in_stream = np.isin(rows.digests, digests[: stream.length]) & (rows.weights == 1)
        _relearn(run, corrected.select_rows(~is_in_stream), classes)
    return count


def _get_rows(run: "TrainedRun") -> LedgerRows:
    if run.ledger and (rows := run.ledger.get_rows()):
        return rows
    raise InputError(
        "this run cannot be edited, because it does not hold its examples' features. A run has "
        "them in checkpoints/samples.ckpt if it began in release 0.10 or later, classifies your "
        "own data, and has encoder=timm:NAME, hf:NAME or ngrams. Train on the corrected data"
    )


def _find_classes(run: "TrainedRun", names: Sequence[str]) -> np.ndarray:
    classes, indices = extend_classes(run.classes, names, from_file=True, warns=False)
    if unknown := classes[len(run.classes) :]:
        known = ", ".join(map(repr, run.classes[:20])) + ", …" * (len(run.classes) > 20)
        raise InputError(f"the run has no class {unknown[0]!r}; it has {known}")
    return indices


def _match_examples(rows: LedgerRows, digests: Sequence[str]) -> np.ndarray:
    """For each of `rows`, the index of its digest in `digests`, or -1."""
    indices = {digest: index for index, digest in enumerate(digests)}
    if unknown_count := len(indices.keys() - set(rows.digests)):
        if unknown_count == len(indices):
            raise InputError(
                f"the run has none of these {unknown_count:,} examples; give them in the form in "
                "which they were learned, because an example is recognised by its bytes"
            )
        emit_warning(f"the run does not have {unknown_count:,} of these examples", DataWarning)
    return np.array([indices.get(digest, -1) for digest in rows.digests])


def _drop_empty_classes(
    rows: LedgerRows, classes: list[str], candidates: Sequence[int] | np.ndarray
) -> tuple[LedgerRows, list[str]]:
    """Remove those `candidates` that have no example in `rows`."""
    is_kept = ~np.isin(range(len(classes)), np.setdiff1d(candidates, rows.labels))
    kept_classes = [classes[index] for index in np.flatnonzero(is_kept)]
    return rows._replace(labels=is_kept.cumsum()[rows.labels] - 1), kept_classes


def _relearn(run: "TrainedRun", rows: LedgerRows, classes: list[str]) -> None:
    """Replace all that `run` has derived from its examples. It is unchanged if learning fails."""
    learned, held_out = np.flatnonzero(rows.is_learned), np.flatnonzero(~rows.is_learned)
    with use_seed(run.config.seed, Purpose.WEIGHTS):
        learner = build_stream_learner(run.config, run.spec, len(classes), run.tasks)
        learner.to(run.learner.device)
        position = 0
        for task, indices in groupby(learned, rows.tasks.__getitem__):
            for chunk in batched(indices, CHUNK_LENGTH):
                part = rows.select_rows(np.array(chunk))
                weights = part.weights if (part.weights != 1).any() else None
                with learner.expect_examples(len(learned), position):
                    learner.observe(part.inputs, part.labels, int(task), weights)
                position += len(chunk)
            with learner.expect_examples(len(learned), position):
                learner.flush()

    def draw_sample(indices: np.ndarray) -> ExampleSample:
        return ExampleSample.draw_from(
            lambda chosen: rows.inputs[indices[chosen]], rows.labels[indices], run.spec.shape
        )

    run.learner, run.confidence = learner, Confidence()
    if len(learned):
        run.confidence.add_sample(draw_sample(learned))
    run.held_out = draw_sample(held_out) if len(held_out) else None
    _set_classes(run, rows, classes)


def _set_classes(run: "TrainedRun", rows: LedgerRows, classes: list[str]) -> None:
    """An example's key covers the name of its class, so the log is written anew."""
    run.classes, run.ledger, run.example_log = classes, Ledger([rows]), ExampleLog()
    run.label_values = {name: value for name, value in run.label_values.items() if name in classes}
    keys = compute_labelled_keys(map(bytes.fromhex, rows.digests), rows.labels, classes)
    run.example_log.add_keys(keys, rows.is_learned)
