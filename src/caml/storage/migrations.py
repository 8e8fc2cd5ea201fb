"""Bringing stored checkpoints and results to the current format. It imports no torch.

The "format" entry keeps the number that the file was written with.
"""

from collections import Counter
from typing import Any

_REPLAY_LEARNERS = ("caml.learners.CAML", "caml.learners.ER", "caml.learners.DERPlusPlus")
_SCENARIOS = tuple(f"caml.data.{n}" for n in ("Arrays", "Cifar100", "ImageFolder", "TableFile"))
_META_LEARNERS = ("caml.representation.MRCL", "caml.representation.MAML")
# Settings that earlier runs lack: the classes that take them, and the value that changes nothing.
ADDED_SETTINGS: dict[str, tuple[str | tuple[str, ...], Any]] = {
    "dataset.label_noise": ("caml.data.", 0.0),
    "dataset.imbalance": ("caml.data.", 1.0),
    "dataset.classes": ("caml.data.Cifar100", 100),
    "dataset.multiline": ("caml.data.TableFile", None),
    "dataset.label_time": ("caml.data.TableFile", None),
    "dataset.weight": ("caml.data.TableFile", None),
    "dataset.class_order": (_SCENARIOS, None),
    "dataset.shuffle_within_task": (_SCENARIOS, True),
    "dataset.disjoint_fraction": (_SCENARIOS, 0.5),
    "dataset.blur_fraction": (_SCENARIOS, 0.1),
    "augment.zoom": ("", 0.0),
    "augment.greyscale": ("", 0.0),
    "model.output_channels": ("caml.models.PaperEncoder", None),
    "learner.minibatch": ("caml.learners.CAML", None),
    "learner.views": (_REPLAY_LEARNERS, 1),
    "learner.self_distil": (_REPLAY_LEARNERS, 0.0),
    "learner.least_passes": (_REPLAY_LEARNERS, 0),
    "learner.mirror": (_REPLAY_LEARNERS, False),
    "learner.prediction": (_REPLAY_LEARNERS, "head"),
    "learner.discriminant": ("caml.learners.Ridge", False),
    "learner.sharpness": (_META_LEARNERS, 1.0),
    "learner.first_order": (_META_LEARNERS, False),
    "learner.redraw_rows": (_META_LEARNERS, True),
    "learner.persistent_head": ("caml.representation.MRCL", False),
    "meta_test.protocol": ("", "paper"),
    "meta_test.keep_hidden_layer": ("", False),
    "meta_test.optimizer": ("", "sgd"),
}
_MOVED_CLASSES = {"caml.sgd.muon.Muon": "caml.backends.muon.Muon"}
_TASK_AWARE_LEARNERS = ("caml.learners.Independent", "caml.learners.TaskInput")
_READING_KEYS = ("label", "time", "task", "missing")
_MAX_PLAUSIBLE_SECONDS = 4_102_444_800  # the start of 2100


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    dataset = config.get("dataset", {})
    is_scenario = str(dataset.get("_target_")).startswith(_SCENARIOS)
    # Before format 5, the classes of one task arrived one after another.
    if is_scenario and dataset.get("order", "classes") == "classes":
        config = config | {"dataset": {"shuffle_within_task": False} | dataset}
    return _rename_classes(config, _MOVED_CLASSES)


def _rename_classes(config: dict[str, Any], paths: dict[str, str]) -> dict[str, Any]:
    return {
        key: part | {"_target_": paths[part["_target_"]]}
        if isinstance(part, dict) and part.get("_target_") in paths
        else part
        for key, part in config.items()
    }


def to_earliest_config(config: dict[str, Any]) -> dict[str, Any]:
    """As the first release that could run it wrote it, so that a job keeps its identity."""
    earliest = _rename_classes(config, {new: old for old, new in _MOVED_CLASSES.items()})
    for name, (_, ineffective) in ADDED_SETTINGS.items():
        section, key = name.split(".")
        if section in earliest:
            settings = earliest[section].items()
            earliest[section] = {k: v for k, v in settings if (k, v) != (key, ineffective)}
    return earliest


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    if checkpoint["format"] < 6 and checkpoint.get("kind") == "stream":
        checkpoint |= {"is_row_by_row": False, "drift_reference": {}}
    if checkpoint["format"] < 5 and "config" in checkpoint:
        checkpoint["config"] = migrate_config(checkpoint["config"])
    if checkpoint["format"] < 4 and checkpoint.get("kind") == "stream":
        checkpoint["spec"]["ignores_model_preprocessing"] = True
        _migrate_learner_state(checkpoint["learner"]["_extra_state"])
    if checkpoint["format"] < 3 and checkpoint.get("kind") == "stream":
        _extract_samples(checkpoint)
        keys = checkpoint.pop("learned", [])
        checkpoint["example_log"] = {"keys": keys, "is_learned": [True] * len(keys)}
        checkpoint |= {"label_values": {}, "input_scaling": None}
    if checkpoint["format"] < 3:
        for owner in (checkpoint, checkpoint.get("encoder") or {}):
            if table := owner.get("spec", {}).get("table"):
                _migrate_table(table, checkpoint)
    return checkpoint


def migrate_evaluation(state: dict[str, Any], task_ends: list[int]) -> dict[str, Any]:
    """Format 1 has the curve only in its matrix. `task_ends` is empty if that is incomplete."""
    if "accuracy_curve" not in (record := state["record"]):
        rows = ([value for value in row if value is not None] for row in record["accuracy"])
        points = zip(task_ends, rows, strict=False)
        record["accuracy_curve"] = [[end, sum(row) / len(row)] for end, row in points if row]
    return state


def has_outdated_spec(checkpoint: dict[str, Any]) -> bool:
    """Whether this release would scale or encode an interrupted run's data in another way."""
    spec, dataset = checkpoint["spec"], checkpoint["config"]["dataset"]
    table = spec.get("table")
    is_old_array = checkpoint["format"] == 1 and dataset.get("_target_") == "caml.data.Arrays"
    is_plug_in = not str(checkpoint["config"].get("model", {}).get("_target_")).startswith("caml.")
    is_old_model = (
        "model" in checkpoint["config"] and is_plug_in and spec.get("ignores_model_preprocessing")
    )
    return (
        is_old_array
        or bool(is_old_model and spec["pixels"])
        or bool(table and table["hashes_spellings"] and not checkpoint["timeline"])
    )


def migrate_results(results: dict[str, Any]) -> dict[str, Any]:
    results["config"] = migrate_config(results["config"])
    if results["format"] < 3 and "accuracy" in results:
        config, metrics = results["config"], results["metrics"]
        results["uses_task_labels"] = config["learner"].get("_target_") in _TASK_AWARE_LEARNERS
        if "new_accuracy" in metrics:
            metrics["final_accuracy"] = metrics["new_accuracy"]
        elif "ra" in metrics and (len(results["tasks"]) == 1 or _has_equal_test_sets(config)):
            metrics["final_accuracy"] = metrics["ra"]
    return results


def _migrate_learner_state(state: dict[str, Any]) -> None:
    """Fill in what the first releases did not store."""
    defaults: dict[str, Any] = {"waiting": {}, "torch_rng": {}, "optimizer": {}}
    defaults |= {"frozen": [], "evaluating": []}
    if "first_seen" in state:  # the classes were not counted; the entries are a sample of them
        labels = state["buffer"]["labels"].tolist() if state["buffer"] else []
        counts = {c: size * state["age"] // len(labels) for c, size in Counter(labels).items()}
        defaults |= {"byte_code": None, "class_ages": counts}
    if state.get("solved_for"):  # without `discriminant`
        state["solved_for"] = (*state["solved_for"], False)[:4]
    state |= defaults | state


def _extract_samples(checkpoint: dict[str, Any]) -> None:
    """Format 2 kept the user's examples among the other entries, and format 1 kept none."""
    confidence = checkpoint.setdefault("confidence", None) or {}
    label_queue = checkpoint.setdefault("timeline", None) or {}
    pending_rows = label_queue.get("late")
    checkpoint["samples"] = {
        "training": confidence.pop("sample", None),
        "held_out": checkpoint.pop("held_out", None),
        "pending": pending_rows,
    }
    if label_queue:
        label_queue["late"] = len(pending_rows["labels"]) if pending_rows else 0


def _migrate_table(table: dict[str, Any], checkpoint: dict[str, Any]) -> None:
    """The encoder's "categories" overwrote the setting of that name, which the config still has."""
    reading = {key: table.pop(key) for key in _READING_KEYS if key in table}
    if reading:
        dataset = checkpoint["config"]["dataset"]
        reading |= {key: dataset.get(key) for key in ("categories", "ignore")}
    table |= {"reading": reading, "fixed_scaling": False, "hashes_spellings": True}
    label_queue = checkpoint.get("timeline") or {}
    has_dates = any(column["cycles_only"] for column in table["columns"])
    # 20190330210000 was read as Unix time, which would make every later file seem earlier.
    if has_dates and (label_queue.get("latest") or 0) > _MAX_PLAUSIBLE_SECONDS:
        label_queue["latest"] = None


def _has_equal_test_sets(config: dict[str, Any]) -> bool:
    """Whether every task has as many test examples, so that RA is also the pooled accuracy."""
    dataset = config["dataset"]
    return {
        "caml.data.Mnist": dataset.get("shift") != "class",
        "caml.data.Omniglot": True,
        "caml.data.Cifar100": dataset.get("classes", 100) % (dataset.get("tasks") or 1) == 0,
    }.get(dataset.get("_target_"), False)
