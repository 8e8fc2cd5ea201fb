import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import (
    batches,
    commands,
    devices,
    photos,
    representations,
    runs,
    streams,
    tables,
    text,
)
from caml.reporting.formats import format_text_table

PARTS = {
    "training": streams.training,
    "learners": streams.learners,
    "shapes": streams.shapes,
    "growth": streams.growth,
    "observe": streams.observe,
    "evaluation": streams.evaluation,
    "peer": streams.peer,
    "resnet": batches.resnet,
    "replacements": batches.compare_replacements,
    "river": tables.compare_speed,
    "drift": tables.compare_under_drift,
    "scale": runs.scale,
    "classifier": runs.classifier,
    "stored": runs.stored_runs,
    "meta": representations.small_encoder,
    "meta_test": representations.compare_meta_test_batches,
    "paper": representations.paper_network,
    "startup": commands.startup,
    "sweep": commands.sweep_and_report,
    "data": commands.data_and_prediction,
}
# These need a pretrained model, real data or a long time, so they run only when they are named.
ON_REQUEST = {
    "photos": photos.two_sittings,
    "few_photos": photos.few_photos,
    "encoding": photos.encoding,
    "encoders": photos.cifar_encoders,
    "many_photos": photos.many_photos,
    "real_tables": tables.score_real_tables,
    "table_peers": tables.compare_on_real_tables,
    "real_speed": tables.compare_real_speed,
    "long_table": tables.measure_long_table,
    "text_speed": text.compare_text_speed,
    "suspects": text.score_suspects,
    "table1": runs.table1,
    "device": devices.compare_steps,
    "stock": batches.stock_classifiers,
}

known = PARTS | ON_REQUEST
if unknown := set(sys.argv[1:]) - known.keys():
    sys.exit(f"No part {min(unknown)}; choose from {', '.join(known)}")
for name in sys.argv[1:] or PARTS:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        header, *rows = known[name](Path(scratch))
    print(f"\n{name}: {known[name].__doc__}\n{format_text_table(header, rows)}", flush=True)
