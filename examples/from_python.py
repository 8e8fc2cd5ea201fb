"""Build a learner, teach it a stream and ask it for labels, without Hydra."""

from caml.data import Mnist
from caml.learners import CAML
from caml.models import MLP
from caml.replay import Dynamic

stream = Mnist(sample=True, tasks=5, samples_per_task=100).stream(seed=0)
learner = CAML(MLP(input_shape=(1, 28, 28), classes=10), priority=Dynamic(), buffer=128)

for task in stream.tasks:
    for x, y in zip(task.train.inputs(), task.train.labels, strict=True):
        learner.observe(x, y)

first = stream.tasks[0].test
accuracy = (learner.predict(first.inputs()) == first.labels).mean()
print(f"Accuracy on the first task: {accuracy:.2f}")
