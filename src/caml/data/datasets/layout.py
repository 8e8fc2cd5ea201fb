"""Inferring an image's part, task and class from the names of its parent directories."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from caml.data.holdout import Part
from caml.errors import InputError
from caml.io.names import normalise_name

PART_WORDS = {
    Part.TRAIN: "train|training|trn",
    Part.VALIDATION: "val|valid|validation|validate|dev",
    Part.TEST: "test|tests|testing|tst|eval|evaluation|hold.?out|held.?out",
}
# Names that say when or how pictures were taken, and not what they show.
_SESSION_NAME = re.compile(
    r"(task|day|week|month|year|session|batch|run|take|trial|visit|cam|camera|video|clip|scan|part)"
    r"[ _-]?\d+|(19|20)\d\d[._-]?\d\d([._-]?\d\d)?",
    re.IGNORECASE,
)
_GENERIC_NAME = re.compile(r"images?|imgs?|photos|pictures|pics|frames|data|jpe?g|png", re.I)


class Annotation(NamedTuple):
    part: Part
    task: str | None
    label: str


def infer_annotations(
    root: Path, directories: dict[Path, list[Path]], class_level: int | None
) -> dict[Path, Annotation]:
    """Annotate each directory with images. `class_level` counts from 1, without the part level."""
    levels = {d: list(map(normalise_name, d.relative_to(root).parts)) for d in directories}
    parts = _extract_parts(root, levels, [d for d, images in directories.items() if images])
    siblings = Counter(directory.parent for directory in directories)
    for directory, images in directories.items():
        names = levels[directory]
        if not images:
            if parts[directory] == Part.TRAIN and len(names) <= (class_level or len(names)):
                raise InputError(f"{directory} is an empty class: it holds no images")
            del levels[directory]
        elif len(names) > 1 and siblings[directory.parent] == 1 and not class_level:
            levels[directory] = names[:-1] if _GENERIC_NAME.fullmatch(names[-1]) else names

    # Below train/<task>/<class>/, the held-out parts may have only <class>/.
    trained = [names for directory, names in levels.items() if parts[directory] == Part.TRAIN]
    without_task = {}
    if trained and {len(names) for names in trained} == {2}:
        classes = {names[(class_level or _infer_class_level(trained)) - 1] for names in trained}
        for directory, names in list(levels.items()):
            if len(names) == 1 and names[0] in classes:
                without_task[directory] = Annotation(
                    parts[directory], None, levels.pop(directory)[0]
                )

    depth = Counter(map(len, levels.values())).most_common(1)[0][0]
    for directory, names in levels.items():
        if len(names) < class_level if class_level else len(names) != depth or depth not in (1, 2):
            raise InputError(
                f"{directories[directory][0]} does not fit the layout: images go in <class>/ "
                "folders, or all in <task>/<class>/, optionally below train/ and test/; for any "
                "other, dataset.class_level says which level is the class"
            )
    level = class_level or _infer_class_level(list(levels.values()))
    tasks = {directory: "/".join(names[: level - 1]) for directory, names in levels.items()}
    if level == 1 and all(len(names) > 1 for names in levels.values()):
        # Directories below the classes are tasks if there are several, and classes share them.
        lower = {directory: names[1] for directory, names in levels.items()}
        if 1 < len(set(lower.values())) < len({tuple(names[:2]) for names in levels.values()}):
            tasks = lower
    for task in set(tasks.values()):
        if _parse_part_name(task) is not None:
            raise InputError(
                f"{root}: {task}/ is named as a training or test part, but would be learned as a "
                "task; rename it, or keep only train/, val/ and test/ on its level"
            )
    found = {d: Annotation(parts[d], tasks[d] or None, levels[d][level - 1]) for d in levels}
    return found | without_task


def _parse_part_name(name: str) -> Part | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    for part, pattern in reversed(PART_WORDS.items()):
        if re.search(rf"(?<![a-z])({pattern})(set|data|ima?ge?s)?(?![a-z])", words):
            return part
    return None


def _extract_parts(
    root: Path, levels: dict[Path, list[str]], non_empty: list[Path]
) -> dict[Path, Part]:
    """Return each directory's part, and remove the level of train/ and test/ from `levels`."""
    deepest = max(len(levels[directory]) for directory in non_empty)
    for level in range(deepest):
        names = {levels[d][level] for d in non_empty if len(levels[d]) > level}
        part_by_name = {name: _parse_part_name(name) for name in names}
        kinds = set(part_by_name.values())
        others = sorted(name for name in names if part_by_name[name] is None)
        is_top = level == 0 and deepest > 1
        if Part.TRAIN not in kinds or (len(kinds - {None}) == 1 and not (is_top and not others)):
            continue
        exact = "|".join(PART_WORDS[part] for part in (Part.VALIDATION, Part.TEST))
        if others and (is_top or (level and any(re.fullmatch(exact, n.lower()) for n in names))):
            raise InputError(f"{root} has train/ and test/, but also {others[0]}/; move it out")
        if others:
            continue  # classes such as "train" and "test tube"
        if Part.VALIDATION not in kinds and any("test" in name.lower() for name in names):
            part_by_name |= {n: Part.VALIDATION for n in names if n.lower().startswith("eval")}
        parts = {}
        for directory, path in levels.items():
            name = path.pop(level) if len(path) > level else ""
            if not name and directory in non_empty:
                path.clear()  # it is in no part, so it does not fit
            parts[directory] = part_by_name.get(name, _parse_part_name(name)) or Part.TRAIN
        return parts
    return dict.fromkeys(levels, Part.TRAIN)


def _infer_class_level(levels: list[list[str]]) -> int:
    """Return the last level, unless it only groups the images of the level above."""
    if len(levels[0]) == 1:
        return 1
    upper, lower = (set(names) for names in zip(*levels, strict=True))
    is_grouping = all(map(_SESSION_NAME.fullmatch, lower)) or len(lower) == 1 < len(upper)
    return 1 if is_grouping and not all(map(_SESSION_NAME.fullmatch, upper)) else 2
