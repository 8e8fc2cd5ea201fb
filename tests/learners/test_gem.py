import numpy as np
import torch
from scipy.optimize import minimize

from caml.learners.gem import project_gradient


def test_gem_projects_to_the_nearest_gradient_that_harms_no_task():
    rng = np.random.default_rng(3)
    earlier = 3 * rng.normal(size=(4, 7))
    gradient = rng.normal(size=7) - earlier[0] - earlier[1] / 2
    nearest = minimize(
        lambda g: np.square(g - gradient).sum(),
        gradient,
        constraints={"type": "ineq", "fun": lambda g: earlier @ g},
    )
    projected = project_gradient(torch.tensor(gradient), torch.tensor(earlier), 0)
    np.testing.assert_allclose(projected, nearest.x, atol=2e-3)
