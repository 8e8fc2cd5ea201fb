"""Finding the learned examples whose labels are most likely wrong."""

from typing import Any

import numpy as np

from caml.inference.inputs import Inputs
from caml.inference.trained import TrainedRun
from caml.io.tables.rows import CodedCells
from caml.learners.ridge import Ridge
from caml.preprocessing.labels import extend_classes


def can_find_suspects(run: TrainedRun) -> bool:
    return isinstance(run.learner, Ridge) and run.objective.has_classes and not run.table


def find_suspects(run: TrainedRun, inputs: Inputs, labels: CodedCells) -> dict[int, dict[str, Any]]:
    """By index, those learned `inputs` that get another class when they are left out.

    The margin is that class's score less the label's.
    """
    assert isinstance(run.learner, Ridge)
    indices = extend_classes(run.classes, labels.names, from_file=True, warns=False)[1]
    targets = indices[labels.codes]
    scores = run.learner.compute_leave_one_out_scores(run.transform_inputs(inputs), targets)
    predicted, margins = scores.argmax(1), scores.max(1) - scores[np.arange(len(targets)), targets]
    return {
        row: {
            "label": run.classes[targets[row]],
            "predicted": run.classes[predicted[row]],
            "margin": float(margins[row]),
        }
        for row in np.flatnonzero(predicted != targets).tolist()
    }
