"""Stream learners, on one thread. Training goes through a real Trainer."""

import io
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import Measure, Rows, bare_step, in_turns, seconds
from caml import learners as kinds
from caml import replay
from caml.data import Mnist
from caml.data.examples import Examples
from caml.data.scaling import InputSpec
from caml.data.stream import Task, TaskStream
from caml.evaluation.predictions import score_examples
from caml.learners import CAML, StreamLearner
from caml.models import CNN, MLP
from caml.training.fitting import make_trainer

DIGIT = (1, 28, 28)
PRIORITIES = ("Uniform", "Loss", "Newest", "Oldest", "Dynamic", "Learned", "Balanced", "Wary")
Make = Callable[[], StreamLearner]


def digits(examples: int, tasks: int = 20) -> TaskStream:
    return Mnist(sample=True, tasks=tasks, samples_per_task=examples // tasks).stream(0)


def dense(examples: int, shape: tuple[int, ...]) -> TaskStream:
    rng = np.random.default_rng(0)
    raw, rows = rng.normal(size=(examples, *shape)).astype("f"), np.arange(examples)
    part = Examples(raw, rng.integers(10, size=examples), rows, InputSpec.fit(raw, rows, False))
    return TaskStream([Task("1", part, part)], list("0123456789"), "")


def training_seconds(learner: StreamLearner, stream: TaskStream) -> float:
    return seconds(lambda: make_trainer({"accelerator": "cpu"}).fit(learner, datamodule=stream))


def step_seconds(make: Make, stream: TaskStream, entries: int = 0) -> float:
    """For a learner whose buffer already holds `entries` examples."""
    learner, steps = make(), stream.length
    first = stream.tasks[0].train[:2]
    make().observe(first.inputs(), first.labels)  # loads the compiled code
    if isinstance(learner, CAML):
        k, s = learner.replay_batch_size, learner.batches_per_example
        if entries:
            learner.replay_batch_size, learner.batches_per_example = 0, 1
            while learner.example_count < entries:
                for batch in stream.train_dataloader():
                    learner.observe(batch.inputs, batch.labels)
            learner.replay_batch_size, learner.batches_per_example = k, s
        entries = np.minimum(learner.example_count + np.arange(steps), learner.buffer.size)
        steps = s * int(np.sum(1 + np.minimum(k, entries)))
    return training_seconds(learner, stream) / steps


def caml(priority: str, model: Callable[[], torch.nn.Module] = MLP, **settings: object) -> Make:
    return lambda: CAML(model(), getattr(replay, priority)(), **settings)


def online(model: Callable[[], torch.nn.Module] = MLP, backend: str = "auto") -> Make:
    return lambda: kinds.Online(model(), lr=0.01, backend=backend)


def against(bare: Measure, measure: Callable[..., float], *arguments: object, per: int = 1) -> str:
    cost, b = in_turns(lambda: measure(*arguments) / per, bare)
    ratio = f"{b / cost:.0f}× faster" if 3 * cost < b else f"{cost / b:.2f}× as long"
    return f"{cost * 1e6:.1f} µs, {ratio}"


def training(_: Path) -> Rows:
    """One SGD step, with sampling, priorities and Reptile."""
    bare = bare_step(MLP(), DIGIT)
    yield (
        f"a bare step takes {bare() * 1e6:.0f} µs",
        "k 5, 2,000 examples",
        "k 5, 20,000",
        "k 100, buffer 5120",
        "autograd",
    )
    large = {"replay_batch_size": 100, "batches_per_example": 10, "buffer": 5120, "lr": 0.03}
    training_seconds(kinds.Online(MLP()), digits(20))  # Lightning's first start is slower
    for priority in PRIORITIES:
        runs = (
            (caml(priority), digits(2000)),
            (caml(priority), digits(20_000)),
            (caml(priority, **large), digits(400), 5120),
            (caml(priority, backend="autograd"), digits(100)),
        )
        yield priority, *(against(bare, step_seconds, *run) for run in runs)
    fused = [against(bare, step_seconds, online(), digits(n)) for n in (2000, 20_000)]
    yield "Online", *fused, "", against(bare, step_seconds, online(MLP, "autograd"), digits(5000))
    yield "Bandwidth limit", *[against(bare, bandwidth_limit)] * 3, ""


def bandwidth_limit() -> float:
    """The time to read a step's weights, and to read and write them again, at the cache's speed."""
    model, inputs = MLP(), torch.from_numpy(digits(2000).tasks[5].train.inputs())
    touched = sum(
        float((model[:i](inputs) != 0).sum(1).double().mean() + 1) * model[i].out_features
        for i in (1, 3, 5)
    )
    weights = torch.zeros(sum(p.numel() for p in model.parameters()))
    other = torch.zeros_like(weights)
    # Adding in place moves three values for each, as a step does.
    return seconds(weights.add_, other, repeats=2000) * touched / len(weights)


def learners(_: Path) -> Rows:
    """One arriving example, for each learner with its defaults."""
    bare = bare_step(MLP(), DIGIT)
    mild = replay.Augmentation(shift=0.1, stretch=0.15)
    plus = {"augment": mild, "averaging": 0.03, "distil": 0.1, "eviction": "class_balance"}
    plus |= {"lr": 0.02, "beta": 0.3, "replay_batch_size": 20, "batches_per_example": 10}
    makers: dict[str, Make] = {
        "independent": partial(kinds.Independent, MLP, 20, lr=0.01),
        "task_input": partial(kinds.TaskInput, MLP, 20, lr=0.01),
        "independent, autograd": partial(kinds.Independent, MLP, 20, lr=0.01, backend="autograd"),
        "task_input, autograd": partial(kinds.TaskInput, MLP, 20, lr=0.01, backend="autograd"),
        "caml_plus (210 steps)": caml("Loss", **plus),
        "er": lambda: kinds.ER(MLP()),
        "derpp": lambda: kinds.DERPlusPlus(MLP()),
        "ewc": lambda: kinds.EWC(MLP()),
        "gem": lambda: kinds.GEM(MLP(), 20),
        "la_maml": lambda: kinds.LaMAML(MLP()),
        "class_means": lambda: kinds.ClassMeans(DIGIT, 10),
    }

    def anew(make: Make, examples: int) -> float:
        return training_seconds(make(), digits(examples))

    yield "", "200 examples", "2,000 examples"
    for name, make in makers.items():
        anew(make, 20)
        yield name, *(against(bare, anew, make, n, per=n) for n in (200, 2000))


def shapes(_: Path) -> Rows:
    """One step on other networks and inputs, against a bare step of the same network."""
    cases = {
        "width 37, digits": (partial(MLP, width=37), digits, 2000),
        "width 1,024, digits": (partial(MLP, width=1024), digits, 60),
        "dense 32×32 colour": (partial(MLP, (3, 32, 32)), partial(dense, shape=(3, 32, 32)), 400),
        "the same, width 1,024": (
            partial(MLP, (3072,), width=1024),
            partial(dense, shape=(3072,)),
            30,
        ),
        "13 features, depth 4": (partial(MLP, (13,), depth=4), partial(dense, shape=(13,)), 2000),
        "CNN, digits": (CNN, digits, 60),
    }
    yield "", "CAML, auto", "CAML, autograd", "Online, auto", "Online, autograd"
    for name, (model, data, n) in cases.items():
        bare = bare_step(model(), data(20).spec.shape, steps=50)
        runs = (
            (caml("Dynamic", model, lr=0.01), data(n)),
            (caml("Dynamic", model, lr=0.01, backend="autograd"), data(min(n, 20))),
            (online(model), data(10 * n)),
            (online(model, "autograd"), data(min(10 * n, 600))),
        )
        yield name, *(against(bare, step_seconds, *run) for run in runs)


def growth(_: Path) -> Rows:
    """One step, as the buffer or the number of tasks grows."""
    yield "", "small", "large", "large / small"

    def row(name: str, few: tuple[object, ...], many: tuple[object, ...]) -> tuple[str, ...]:
        large, small = in_turns(partial(step_seconds, *many), partial(step_seconds, *few))
        return name, f"{small * 1e6:.1f} µs", f"{large * 1e6:.1f} µs", f"{large / small:.2f}"

    for priority in PRIORITIES[1:]:
        runs = ((caml(priority, buffer=n), digits(5000), n) for n in (1000, 100_000))
        yield row(f"{priority}, 1,000 and 100,000 entries", *runs)
    runs = ((caml("Dynamic"), digits(100 * tasks, tasks)) for tasks in (20, 200))
    yield row("Dynamic, 20 and 200 tasks", *runs)


def observe(_: Path) -> Rows:
    """One call from Python, on one example."""
    bare, examples = bare_step(MLP(), DIGIT), digits(4000, tasks=1).tasks[0].train
    pairs = list(zip(examples.inputs(), examples.labels, strict=True))
    yield "", "observe", "predict"
    for name, learner in (
        ("Online", kinds.Online(MLP(), 0.01)),
        ("CAML, 30 steps", caml("Dynamic")()),
    ):

        def train_on(learner: StreamLearner = learner) -> None:
            for x, y in pairs:
                learner.observe(x, y)

        def ask(learner: StreamLearner = learner) -> None:
            for x, _ in pairs:
                learner.predict(x)

        yield name, *(against(bare, seconds, work, per=len(pairs)) for work in (train_on, ask))


def evaluation(_: Path) -> Rows:
    """One test image, rotated and classified, against torch's forward pass on ready images."""
    yield "", "1,000 images", "10,000 images"
    test = digits(20).tasks[5].test
    for model in (MLP, CNN):
        learner, cells = kinds.Online(model()), []
        for n in (1000, 10_000):
            examples = test[np.arange(n) % len(test)]
            ours = seconds(score_examples, learner, examples, 0, repeats=3)
            with torch.no_grad():
                bare = seconds(model(), torch.from_numpy(examples.inputs()), repeats=3)
            cells.append(f"{ours / n * 1e6:.2f} µs, {ours / bare:.2f}×")
        yield model.__name__, *cells


def avalanche_stream(stream: TaskStream, transform: Callable[..., object] | None = None) -> object:
    """With a `transform`, of bytes that it turns into inputs."""
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.utils import as_classification_dataset
    from avalanche.benchmarks.utils.transform_groups import TransformGroups

    data = []
    for task in stream.tasks:
        x = task.train.raw[task.train.rows] if transform else task.train.inputs()
        y = torch.from_numpy(task.train.labels)
        dataset = torch.utils.data.TensorDataset(torch.from_numpy(x), y, torch.zeros_like(y))
        dataset.targets = y.tolist()
        groups = {"train": (transform, None), "eval": (transform, None)} if transform else None
        data.append(
            as_classification_dataset(dataset, transform_groups=groups and TransformGroups(groups))
        )
    return benchmark_from_datasets(train=data).train_stream


def peer(_: Path) -> Rows:
    """One SGD step of Avalanche's MER, in Table 1's setting."""
    yield "Avalanche", "here", "ratio"
    training_seconds(kinds.Online(MLP()), digits(20))
    theirs, ours = in_turns(avalanche_step, partial(step_seconds, caml("Uniform"), digits(2000)))
    yield f"{theirs * 1e6:.0f} µs", f"{ours * 1e6:.1f} µs", f"{theirs / ours:.0f}×"


def avalanche_step() -> float:
    with redirect_stderr(io.StringIO()):  # Avalanche warns of its own deprecated calls
        from avalanche.training.plugins import EvaluationPlugin
        from avalanche.training.supervised import MER

        model, steps = MLP(), []
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        optimizer.register_step_post_hook(lambda *_: steps.append(1))
        strategy = MER(
            model=model, optimizer=optimizer, criterion=torch.nn.CrossEntropyLoss(), mem_size=128,
            batch_size_mem=5, n_inner_steps=5, beta=0.03, gamma=1.0, train_mb_size=1,
            evaluator=EvaluationPlugin(loggers=[]),
        )  # fmt: skip
        return seconds(strategy.train, avalanche_stream(digits(200))) / len(steps)
