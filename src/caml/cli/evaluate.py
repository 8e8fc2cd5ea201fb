"""`caml-evaluate`."""

import json
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from caml.cli.launch import launch_command
from caml.cli.stored_run import (
    get_input_paths,
    get_table_settings,
    open_run,
    raise_for_unreadable_images,
    select_message_stream,
)
from caml.errors import InputError, OverlapWarning, SettingWarning, emit_warning
from caml.files import write_text

ERROR_SUMMARY = "MAE {mae:.4g} and RMSE {rmse:.4g} on {examples:,} examples."
OUTPUT_KEYS = b'"balanced_accuracy"', b'"rmse"', b'"learned_examples"'
PRINTED_SUSPECT_COUNT = 5


def main() -> None:
    launch_command("evaluate", evaluate_run)


def evaluate_run(config: DictConfig) -> None:
    if config.keep:
        emit_warning(
            "keep= has no effect: evaluating writes no row of its own for an example",
            SettingWarning,
        )
    run = open_run(config, "an evaluation", lambda start: any(key in start for key in OUTPUT_KEYS))
    from caml.inference.files import FilePredictor
    from caml.inference.scoring import ErrorAccumulator, MetricAccumulator
    from caml.inference.suspects import can_find_suspects
    from caml.reporting.evaluation import format_scores, write_figures

    output, has_classes = Path(config.output), run.objective.has_classes
    accumulator = MetricAccumulator(run.classes) if has_classes else ErrorAccumulator(run.objective)
    predictor = FilePredictor(
        run, config.task, True, config.class_level, get_table_settings(config)
    )
    mistaken: dict[str, Any] = {}
    for piece in predictor.assess(get_input_paths(config)):
        assert piece.labels
        accumulator.add_predictions(piece.names, piece.labels, piece.outputs, piece.novelty)
        if run.raw_spec.pixels and isinstance(accumulator, MetricAccumulator):
            mistaken |= dict(zip(piece.names, piece.inputs, strict=True))
            mistaken = {
                mistake["input"]: mistaken[mistake["input"]] for mistake in accumulator.mistakes
            }
    learned_count = predictor.learned_count
    lists_suspects = bool(learned_count) and can_find_suspects(run)
    if learned_count and not (accumulator.example_count or lists_suspects):
        raise InputError(
            f"overlap: the run has learned all {learned_count:,} of these examples, so its "
            "accuracy on them says nothing; give examples that were held out from training"
        )
    if learned_count:
        emit_warning(
            f"overlap: {learned_count:,} of these examples were learned, so they are not scored",
            OverlapWarning,
        )
    if not (accumulator.example_count or predictor.unreadable or learned_count):
        raise InputError("inputs= holds no labelled example")
    if accumulator.example_count or lists_suspects:
        scores = accumulator.compute_scores() if accumulator.example_count else {}
        scores["learned_examples"], lines, figures = learned_count, [], []
        if lists_suspects:
            suspects = ({"input": name, **entry} for name, entry in predictor.suspects.items())
            scores["suspects"] = sorted(suspects, key=lambda suspect: -suspect["margin"])
        write_text(output, json.dumps(scores, indent=1, ensure_ascii=False) + "\n")
        if accumulator.example_count:
            lines.append(format_scores(scores) if has_classes else ERROR_SUMMARY.format(**scores))
            if output.is_file() and has_classes:
                figures = write_figures(output, scores, mistaken, run.raw_spec)
        if lists_suspects:
            lines += _describe_suspects(scores["suspects"], learned_count)
        written = ", ".join(str(path.absolute()) for path in (output, *figures))
        print(*lines, f"Wrote {written}", sep="\n", file=select_message_stream(output))
    raise_for_unreadable_images(predictor)


def _describe_suspects(suspects: list[dict[str, Any]], learned_count: int) -> list[str]:
    return [
        f"{len(suspects):,} of {learned_count:,} learned examples get another label when left out",
        *map(
            "  {input}: {label!r}, or {predicted!r}?".format_map, suspects[:PRINTED_SUSPECT_COUNT]
        ),
    ]
