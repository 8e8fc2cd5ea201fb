"""Generated tables in time order, whose truth is known."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit


def make_rare_events(row_count, seed=0):
    """About 2.5% are positive. Returns the frame and each row's true probability."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 4))).add_prefix("x")
    probabilities = expit(2.5 * frame.x0 + frame.x1 - 6.3).to_numpy()
    return frame.assign(y=(rng.random(row_count) < probabilities).astype(int)), probabilities


def make_series(row_count, seed=0, has_classes=False):
    """The target is a function of the row, plus a hidden level that moves slowly."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)).round(3)).add_prefix("x")
    frame["shop"] = rng.choice(["north", "south", "west"], row_count)
    level = lfilter([0.3], [1, -0.97], rng.normal(size=row_count))
    values = (frame.x0 + (frame.shop == "west") + level).round(3)
    return frame.assign(y=np.where(values > 0.3, "up", "down") if has_classes else 20 + values)


def split_target(frame):
    return frame.drop(columns="y"), frame.y
