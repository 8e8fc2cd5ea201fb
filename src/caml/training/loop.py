"""The one loop through which every stream reaches a learner: from a command or `partial_fit`."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from pytorch_lightning import Callback, LightningModule
from torch.utils.tensorboard import SummaryWriter

from caml.batch import Batch
from caml.data.stream import StreamChunk
from caml.storage.checkpoints import Checkpoint

if TYPE_CHECKING:
    from caml.inference.trained import TrainedRun


def learn_examples(
    run: "TrainedRun",
    examples: Batch,
    tasks: np.ndarray | int,
    classes: list[str] | None = None,
    queries: np.ndarray | None = None,
    positions: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Learn the `examples` in order. `tasks` has each one's task, or is that of all.

    With `classes`, a label is an index into them, and one that the run lacks gets its output only
    when it arrives. With `queries`, each of its rows is predicted once as many examples are learned
    as `positions` says: by default, just before that row of `examples`. The outputs are returned in
    consecutive parts.
    """
    count, outputs, first = len(examples.targets), [], 0
    tasks, is_new_class = np.broadcast_to(tasks, count), np.zeros(count, bool)
    if classes and len(classes) > len(run.classes):
        highest = np.maximum.accumulate(np.append(len(run.classes) - 1, examples.targets))
        is_new_class = np.diff(highest) > 0
    # The first example of a class is a segment of its own.
    is_cut = (tasks[1:] != tasks[:-1]) | is_new_class[1:] | is_new_class[:-1]
    for start, stop in pairwise(
        [0, *(np.flatnonzero(is_cut) + 1).tolist(), count] if count else []
    ):
        segment, task = examples.select_examples(slice(start, stop)), int(tasks[start])
        due = slice(
            first, first := stop if positions is None else int(positions.searchsorted(stop))
        )
        if queries is not None and due.start < due.stop:
            if not is_new_class[start]:
                # Where they are the same rows, a learner may save a forward pass.
                rows = segment.inputs if queries is examples.inputs else queries[due]
                offsets = None if positions is None else positions[due] - start
                outputs.append(run.learner.predict_then_learn(rows, segment, task, offsets))
                continue
            outputs.append(predict_next_rows(run, queries[due]))
        if classes and is_new_class[start]:
            run.grow_learner(classes[: segment.targets[0] + 1], run.tasks)
        if segment.delays is None:
            run.learner.observe(segment.inputs, segment.targets, task, segment.weights)
        else:
            run.learner.learn_examples(segment, task)
    if queries is not None and first < len(queries):
        outputs.append(predict_next_rows(run, queries[first:]))
    return outputs


def predict_next_rows(run: "TrainedRun", inputs: np.ndarray) -> np.ndarray:
    """As `predict_then_learn` would, with no label arriving between them."""
    return run.learner.decode_outputs(run.learner.compute_next_outputs(inputs))


class StreamProtocol(Callback):
    """Decides when a stream's examples are scored. Its constructor prepares the stream.

    The run that it trains is set as `run`, with outputs for `classes` and `task_count` tasks.
    """

    run: "TrainedRun"
    classes: list[str]
    task_count: int
    overlap: dict[str, int]  # the examples that were excluded because they had been learned
    writer: SummaryWriter | None = None
    seconds = 0.0  # spent on evaluation

    def attach_run(self, run: "TrainedRun") -> None:
        self.run = run

    def process_chunk(self, chunk: StreamChunk) -> None:
        """Pass it to `learn_examples`."""
        raise NotImplementedError

    def restore_run(self, checkpoint: Checkpoint, samples: dict[str, Any]) -> None:
        """Bring the run to where it was interrupted, before the learner's state is loaded."""

    def build_checkpoint_entries(self) -> Checkpoint:
        raise NotImplementedError


class StreamLoop(LightningModule):
    """What the Trainer fits. The learner is no submodule, since a new class replaces it."""

    def __init__(self, protocol: StreamProtocol) -> None:
        super().__init__()
        self.automatic_optimization, self.protocol = False, protocol

    def training_step(self, chunk: StreamChunk) -> None:
        self.protocol.process_chunk(chunk)

    def state_dict(self) -> dict[str, Any]:  # type: ignore[override]
        return self.protocol.run.learner.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:  # type: ignore[override]
        self.protocol.run.learner.load_state_dict(state)

    def transfer_batch_to_device(self, batch: StreamChunk, *_: Any, **__: Any) -> StreamChunk:
        return batch  # the learner moves it

    def configure_optimizers(self) -> None:
        return None
