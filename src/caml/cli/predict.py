"""`caml-predict`."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from omegaconf import DictConfig

from caml.cli.launch import launch_command
from caml.cli.stored_run import (
    get_input_paths,
    get_table_settings,
    open_run,
    raise_for_unreadable_images,
    select_message_stream,
)

CLASS_COLUMNS, VALUE_COLUMNS = ("label", "confidence", "novelty"), ("prediction", "novelty")
PROBABILITY_PREFIX, INTERVAL_COLUMNS = "probability_", ("lower", "upper")


def main() -> None:
    launch_command("predict", predict)


def predict(config: DictConfig) -> None:
    run = open_run(config, "predictions", _has_prediction_header)
    from caml.inference.files import FilePredictor
    from caml.io.tables.reading import to_strings
    from caml.reporting.spreadsheet import write_csv

    output, settings = Path(config.output), get_table_settings(config)
    predictor = FilePredictor(run, config.task, table_settings=settings, as_next=config.as_next)
    leading = ("file",) if settings["keep"] is None else to_strings(settings["keep"])

    header: tuple[str, ...] = CLASS_COLUMNS if run.objective.has_classes else VALUE_COLUMNS
    if config.probabilities:
        run.get_calibration()  # refuses a regression
        header += tuple(PROBABILITY_PREFIX + name for name in run.classes)
    header += INTERVAL_COLUMNS * (config.coverage is not None)

    def iterate_rows() -> Iterator[tuple[object, ...]]:
        for piece in predictor.assess(get_input_paths(config)):
            columns = [piece.outputs.tolist()]
            if run.objective.has_classes:
                labels = [run.classes[index] for index in piece.outputs.argmax(1)]
                columns = [labels, piece.outputs.max(1).astype(float).round(4).tolist()]
            novelty = piece.novelty.astype(float).round(4).tolist()
            extras = piece.outputs.T.astype(float).round(6).tolist() if config.probabilities else []
            if config.coverage is not None:
                extras = run.predict_interval(
                    piece.inputs, config.coverage, config.as_next
                ).T.tolist()
            yield from zip(*piece.kept or [piece.names], *columns, novelty, *extras, strict=True)

    remaining = iterate_rows()
    first_rows = list(islice(remaining, 1))  # any error comes before the output is touched
    if first_rows or not predictor.unreadable:
        count = write_csv(output, (*leading, *header), chain(first_rows, remaining))
        print(
            f"Wrote {count:,} predictions to {output.absolute()}",
            file=select_message_stream(output),
        )
    raise_for_unreadable_images(predictor)


def _has_prediction_header(start: bytes) -> bool:
    header = start.partition(b"\n")[0].strip()
    endings = tuple(",".join(["", *names]).encode() for names in (CLASS_COLUMNS, VALUE_COLUMNS))
    header = re.split(rb',"?probability_|,lower,upper$', header)[0]
    return header == b"file,label,confidence" or header.endswith(endings)
