import numpy as np
import pytest
import torch

from caml.data import Mnist
from caml.errors import DivergedError
from caml.evaluation.predictions import TaskTests, score_examples
from caml.learners import Online
from caml.models import MLP


@pytest.mark.parametrize("shift", ["rotation", "permutation", "class"])
def test_each_tasks_accuracy_is_that_of_predicting_its_images(shift):
    tests = [task.test for task in Mnist(shift, sample=True, tasks=5).stream(0).tasks]
    tests[2] = tests[2][:0]
    learner = Online(MLP(width=37))
    learner.observe(tests[1].inputs(), tests[1].labels)
    is_correct, accuracy = TaskTests(tests).score_tasks(learner, 1, 4)
    expected = [learner.predict(test.inputs()) != test.labels for test in (tests[1], tests[3])]
    assert np.array_equal(~is_correct, np.concatenate(expected))
    scores = [np.nan, np.mean(~expected[0]), np.nan, np.mean(~expected[1]), np.nan]
    np.testing.assert_array_equal(accuracy, scores)


def test_moving_the_weights_lets_no_rounding_decide_and_hides_no_divergence():
    test, model = Mnist(sample=True).stream(0).tasks[7].test, MLP(depth=0)
    with torch.no_grad():
        model[1].weight[1:] = model[1].weight[0] * (1 + 2e-7 * torch.randn(9, 784))
    learner = Online(model)
    assert np.array_equal(
        score_examples(learner, test, 0), learner.predict(test.inputs()) == test.labels
    )
    with torch.no_grad():
        model[1].bias[3] = torch.nan
    with pytest.raises(DivergedError):
        score_examples(learner, test, 0)
