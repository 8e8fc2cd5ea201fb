"""`caml-export`."""

from pathlib import Path

from omegaconf import DictConfig

from caml.cli.launch import launch_command
from caml.cli.stored_run import open_run, select_message_stream
from caml.files import write_atomically

HOLDS_ROWS = ". Its nearest neighbours are the buffer's rows, so it holds their values"


def main() -> None:
    launch_command("export", export_run)


def export_run(config: DictConfig) -> None:
    # An ONNX file names its producer in its first bytes.
    run = open_run(config, "an exported run", lambda start: b"caml-export" in start[:40])
    from caml.inference.export import to_onnx

    output, model = Path(config.output), to_onnx(run, producer="caml-export")
    with write_atomically(output) as file:
        file.write(model)
    outputs = f"the probabilities of {len(run.classes):,} classes"
    print(
        f"Wrote {output.absolute()} ({len(model) / 1e6:.3g} MB): from {run.raw_spec.describe()} "
        f"to {outputs if run.objective.has_classes else 'a predicted value'}"
        + HOLDS_ROWS
        * run.learner.takes_raw_tables,
        file=select_message_stream(output),
    )
