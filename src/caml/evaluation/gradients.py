"""What a trained network's gradients show: saliency, and transfer between tasks."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from caml.backends.autograd import AutogradSGD
from caml.data.examples import Examples
from caml.data.stream import TaskStream
from caml.evaluation.predictions import split_examples
from caml.learners import StreamLearner

ALIGNMENT_EXAMPLES = 200
ALIGNMENT_TASKS = 20
SALIENCY_PICTURES = 5
# A longer gradient is folded to this length, which moves a cosine by about 0.003.
SKETCH_VALUES = 2**17


def compute_smoothgrad(
    model: nn.Module,
    x: Tensor,
    label: int,
    rng: torch.Generator,
    copies: int = 50,
    noise: float = 0.1,
) -> Tensor:
    """The mean of |∂loss/∂x| over noisy copies of x (CAML, equation 9)."""
    spread = noise * (x.max() - x.min())
    noisy = (x + spread * torch.randn(copies, *x.shape, generator=rng).to(x)).requires_grad_()
    labels = torch.full((copies,), label, device=x.device)
    loss = cross_entropy(AutogradSGD(model).forward(noisy, training=False), labels, reduction="sum")
    if not loss.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(loss, noisy, materialize_grads=True)[0].abs().mean(0)


def compute_gradient_alignment(
    model: nn.Module, tasks: Iterable[Iterable[tuple[Tensor, Tensor]]]
) -> Tensor:
    """Cosines between the tasks' gradients: transfer if positive (CAML, equations 1 and 2).

    Each task comes in batches, and only a sketch of its gradient is kept.
    """
    backend = AutogradSGD(model)

    def compute_sketch(x: Tensor, y: Tensor) -> Tensor:
        loss = cross_entropy(backend.forward(x, training=False), y, reduction="sum")
        return _fold_vector(
            torch.cat([part.flatten() for part in backend.compute_gradients(loss)]).float()
        )

    sketches = [torch.stack([compute_sketch(*batch) for batch in task]).sum(0) for task in tasks]
    directions = nn.functional.normalize(torch.stack(sketches))
    return directions @ directions.T


def _fold_vector(vector: Tensor) -> Tensor:
    """Pieces added up under fixed random signs, which keeps dot products on average."""
    pieces, rng = vector.split(SKETCH_VALUES), torch.Generator().manual_seed(0)
    total = pieces[0].clone()
    for piece in pieces[1:]:
        total[: len(piece)] += piece * (2 * torch.randint(2, piece.shape, generator=rng) - 1).to(
            piece
        )
    return total


@torch.enable_grad()
def compute_gradient_diagnostics(
    learner: StreamLearner, stream: TaskStream
) -> dict[str, np.ndarray]:
    """The arrays behind the report's alignment and saliency figures."""
    tested = [index for index, task in enumerate(stream.tasks) if len(task.test)]
    if not (tested and learner.objective.has_classes):
        return {}
    found, backend = {}, AutogradSGD(learner.get_prepared_network())
    if backend.weights and not learner.needs_task_to_predict:
        tasks = _select_evenly(tested, ALIGNMENT_TASKS)
        samples = (_sample_examples(stream.tasks[task].test, ALIGNMENT_EXAMPLES) for task in tasks)
        batches = (
            (_to_tensors(backend, chunk) for chunk in split_examples(sample)) for sample in samples
        )
        found["alignment_tasks"] = np.array(tasks) + 1
        found["alignment"] = compute_gradient_alignment(learner.get_network(), batches).numpy(
            force=True
        )
    if stream.spec.spatial:
        middle = tested[len(tested) // 4]
        _, firsts = np.unique(stream.tasks[middle].test.labels, return_index=True)
        views = {
            "across": [(task, 0) for task in _select_evenly(tested, SALIENCY_PICTURES)],
            "within": [(middle, row) for row in _select_evenly(firsts.tolist(), SALIENCY_PICTURES)],
        }
        rng = torch.Generator().manual_seed(0)
        for view, indices in views.items():
            images, maps, titles = [], [], []
            for task, row in indices:
                (x,), (y,) = _to_tensors(backend, stream.tasks[task].test[row : row + 1])
                images.append(x.mean(0))
                maps.append(compute_smoothgrad(learner.get_network(task), x, int(y), rng).mean(0))
                titles.append(f"{stream.classes[y]}, task {task + 1}")
            found[f"{view}_images"] = torch.stack(images).float().numpy(force=True)
            found[f"{view}_maps"] = torch.stack(maps).float().numpy(force=True)
            found[f"{view}_titles"] = np.array(titles)
    return found


def _select_evenly(items: Sequence[int], max_count: int) -> list[int]:
    return [items[round(i)] for i in np.linspace(0, len(items) - 1, min(max_count, len(items)))]


def _sample_examples(examples: Examples, max_count: int) -> Examples:
    return examples[np.array(_select_evenly(range(len(examples)), max_count))]


def _to_tensors(backend: AutogradSGD, examples: Examples) -> tuple[Tensor, Tensor]:
    return backend.to_tensor(examples.inputs()), backend.to_tensor(examples.labels)
