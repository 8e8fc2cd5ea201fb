"""The layout in which Tiny-ImageNet is distributed.

Its `test/` has no labels, so `val/` serves as the test part, as it does in the literature.
"""

from pathlib import Path

from caml.data.datasets.layout import Annotation
from caml.data.holdout import Part
from caml.errors import InputError
from caml.io.images.listing import list_directory, walk_directory

SIZE = 64
ANNOTATIONS = "val/val_annotations.txt"


def has_layout(root: Path) -> bool:
    """False once `val/images/` has been sorted into a directory for each class."""
    images = root / "val" / "images"
    return (root / ANNOTATIONS).is_file() and images.is_dir() and bool(list_directory(images)[1])


def list_images(root: Path) -> dict[Path, Annotation]:
    """Annotate `train/<class>/images/`, and `val/images/` with the classes in `ANNOTATIONS`."""
    found = {
        path: Annotation(Part.TRAIN, None, directory.name)
        for directory in list_directory(root / "train")[0]
        for paths in walk_directory(directory).values()
        for path in paths
    }
    lines = (root / ANNOTATIONS).read_text("utf-8-sig", "replace").splitlines()
    labels = {fields[0]: fields[1] for fields in map(str.split, lines) if len(fields) > 1}
    for path in list_directory(root / "val" / "images")[1]:
        if path.name not in labels:
            raise InputError(f"{root / ANNOTATIONS} gives no class for {path.name}")
        found[path] = Annotation(Part.TEST, None, labels.pop(path.name))
    for name in labels:
        raise InputError(f"{root / ANNOTATIONS} lists {name}, which is not in val/images/")
    return found
