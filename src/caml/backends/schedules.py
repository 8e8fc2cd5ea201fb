"""Learning-rate schedules."""

import math
from typing import Literal

Schedule = Literal["constant", "linear", "cosine"]


def compute_lr_factor(schedule: Schedule, progress: float, warm_up: float = 0.0) -> float:
    """`progress` goes from 0 to 1. The rate rises linearly until it reaches `warm_up`."""
    decay = {
        "constant": 1,
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
    }
    return (min(1, progress / warm_up) if warm_up else 1) * decay[schedule]
