import numpy as np

import caml


def test_the_offsets_follow_runs_of_labels_only_if_labels_come_in_time():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600).repeat(10)
    np.savez("data.npz", x=rng.normal(0.7 * y[:, None], 1, (6000, 1)), y=y)
    data = ("learner=two_speed", "dataset=arrays", "dataset.path=data.npz", "dataset.order=given")
    in_time, late = (caml.run(*data, f"dataset.delay={delay}") for delay in (0, 50))
    # The feature alone is right for 0.64 of the rows.
    assert in_time.metrics["prequential"] > 0.88 and late.metrics["prequential"] > 0.56
    assert in_time.trained.learner.scores.argmin() > 2 > late.trained.learner.scores.argmin()
