"""Characters that the tests draw for themselves."""

import numpy as np
from PIL import Image, ImageDraw

SHORT = ("dataset.tasks=3", "dataset.samples_per_task=12", "evaluation.cells=metrics")
TINY_META = (
    "threads=1",
    "learner.steps=6",
    "model.channels=4",
    "model.features=32",
    "episode.ways=4",
    "meta_test.tasks=2",
    "meta_test.classes=6",
    "meta_test.drawings=2",
    "meta_test.points=2",
    "meta_test.rates=[0.1,0.001]",
    "meta_test.tuning_tasks=1",
    "meta_test.validate_every=3",
)


def draw_glyph(character, drawing, side=32, wobble=0.025):
    """Dark strokes on white. The character fixes them; the drawing shakes the hand."""
    points = np.random.default_rng([7, character]).uniform(0.15, 0.85, (5, 2))
    hand = np.random.default_rng([character, drawing])
    points = points + hand.normal(0, wobble, points.shape) + hand.normal(0, wobble, 2)
    image = Image.new("L", (side, side), 255)
    ImageDraw.Draw(image).line((side * points).ravel().tolist(), fill=0, width=max(2, side // 14))
    return image


def write_classes(directory, classes, images=range(10), **style):
    """`classes` maps a folder's name to its character."""
    for name, character in classes.items():
        (directory / name).mkdir(parents=True, exist_ok=True)
        for drawing in images:
            draw_glyph(character, drawing, **style).save(directory / name / f"{drawing}.png")
    return directory


def write_omniglot(root):
    """Eight background and three evaluation alphabets, of six characters with eight drawings."""
    for alphabet in range(11):
        part = "images_background" if alphabet < 8 else "images_evaluation"
        characters = {f"character{i}": 6 * alphabet + i for i in range(6)}
        write_classes(root / "omniglot-py" / part / f"alphabet{alphabet}", characters, range(8))
