"""Grouping the runs that differ only in their seed."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from natsort import natsorted, ns

from caml.errors import InputError
from caml.evaluation.statistics import Estimate
from caml.reporting.metrics import Results, get_measured_metrics, get_missing_metrics
from caml.reporting.presentation import Presentation
from caml.reporting.records import Record
from caml.reporting.settings import (
    CONTENT_KEYS,
    Settings,
    build_labels,
    find_swept_keys,
    find_varying_keys,
    group_by,
    is_determined_by,
    is_number,
    serialise_value,
)
from caml.storage.directory import (
    RunDirectory,
    find_overruled_settings,
    flatten_config,
)
from caml.storage.migrations import ADDED_SETTINGS

# Prefixes of the settings that affect how a run is executed, not what it learns.
EXECUTION_KEYS = (
    *("seed", "data_dir", "threads", "checkpoint_seconds", "evaluation.", "metric.", "full_run."),
    *("trainer.accelerator", "trainer.devices", "trainer.deterministic", "trainer.benchmark"),
    *("trainer.max_time", "trainer.limit_train_batches"),
)
# Null until a run has built its model, which decides their defaults.
LATE_DEFAULTS = ("batch", "learner.replay_batch_size", "learner.lr", "learner.beta")
# Runs that differ in one of these were not scored on the same problem.
PROBLEM_KEYS = ("dataset.", "objective.", "fingerprint", "meta_test.classes", "meta_test.drawings")


@dataclass(eq=False)
class Group:
    """The runs with the same `settings`. `compare_groups` sets the attributes from `rank` on."""

    settings: Settings
    changed_sources: tuple[str, ...]  # files that the runs read and that have changed since
    results: dict[int, Results] = field(default_factory=dict)  # by seed
    directories: dict[int, RunDirectory] = field(default_factory=dict)
    duplicate_count: int = 0  # runs that repeat a seed
    excluded: list[Record] = field(default_factory=list)  # runs without results
    array_errors: dict[int, str] = field(default_factory=dict)  # of `load_arrays`, by seed
    label: str = ""
    name: str = ""  # that the user gave its method
    presentation: Presentation = field(default_factory=Presentation)
    problem_label: str = ""
    main_metric: str = ""
    rank: int | None = None  # among its learner's groups, on the validation split
    baseline: "Group | None" = None
    pair_count: int = 0  # seeds that the baseline has too
    differences: dict[str, Estimate] = field(default_factory=dict)  # p is Holm-corrected

    @property
    def first(self) -> Results:
        return self.results[min(self.results)]

    @property
    def learner(self) -> str:
        return str(self.settings["learner.name"])

    @property
    def is_stream(self) -> bool:
        return "meta_test.classes" not in self.settings

    @property
    def is_regression(self) -> bool:
        """Whether the main metric is an error, of which less is better."""
        return self.settings.get("objective.has_classes") is False

    @property
    def uses_task_labels(self) -> bool:
        return any(results.get("uses_task_labels") for results in self.results.values())

    @property
    def scores(self) -> dict[int, float]:
        return self.get_values(self.main_metric)

    @property
    def problem(self) -> str:
        items = self.settings.items()
        return serialise_value({key: value for key, value in items if key.startswith(PROBLEM_KEYS)})

    def get_values(self, metric: str) -> dict[int, float]:
        """Return the value of `metric` by seed, for the runs that have one."""
        by_seed = {seed: get_measured_metrics(results) for seed, results in self.results.items()}
        return {seed: metrics[metric] for seed, metrics in by_seed.items() if metric in metrics}

    def get_mean_cost(self, key: str) -> float | None:
        """Return the mean of an entry such as `train_flops`, which earlier formats lack."""
        values = [results[key] for results in self.results.values() if key in results]
        return float(np.mean(values)) if values else None

    def count_missing_metrics(self) -> Counter[tuple[str, str]]:
        """Count the runs that have no value of a metric, by the metric and the reason."""
        return Counter(x for r in self.results.values() for x in get_missing_metrics(r).items())

    def load_arrays(self) -> list[dict[str, np.ndarray]]:
        """Return the figure data of the runs that have any, in the order of their seeds."""
        all_arrays = []
        for seed, directory in sorted(self.directories.items()):
            try:
                all_arrays.append(directory.read_arrays())
            except (InputError, OSError) as error:
                self.array_errors[seed] = f"{error}; the figures leave it out"
        return list(filter(None, all_arrays))

    def add_record(self, record: Record) -> None:
        """Add a run. All the finished runs must be added before the others."""
        results, seed = record.content, record.seed
        counted_seeds = [*self.results, *(other.seed for other in self.excluded)]
        if record.state == "finished":
            earlier = self.results.get(seed)
            self.duplicate_count += bool(earlier)
            # Of two runs with one seed, keep the one that recorded more.
            if not earlier or _measure_completeness(results) > _measure_completeness(earlier):
                self.results[seed], self.directories[seed] = results, record.directory
        elif record.state == "damaged" or seed not in counted_seeds:
            self.excluded.append(record)


def group_runs(records: Iterable[Record]) -> list[Group]:
    """Return labelled groups, sorted by problem and label."""
    by_settings: dict[str, Group] = {}
    # In this order, a run without results finds its group and any finished run with its seed.
    for record in sorted(records, key=lambda r: (r.state != "finished", not _has_data(r))):
        settings = _extract_settings(record)
        if not _has_data(record):
            settings = _infer_group_settings(settings, list(by_settings.values()))
        new_group = Group(settings, record.changed_sources)
        by_settings.setdefault(serialise_value(settings), new_group).add_record(record)
    groups = list(by_settings.values())
    for peers in split_by_problem(groups):
        problem_label, main_metric = _label_problem(peers, groups), _choose_main_metric(peers)
        for group, label in zip(peers, build_labels(list_settings(peers)), strict=True):
            label += " (task given)" * group.uses_task_labels
            group.label = label + " (outdated)" * bool(group.changed_sources)
            group.problem_label, group.main_metric = problem_label, main_metric
    return natsorted(groups, key=lambda group: (group.problem_label, group.label), alg=ns.FLOAT)


def split_by_problem(groups: Iterable[Group]) -> list[list[Group]]:
    return group_by(groups, lambda group: group.problem)


def list_settings(groups: Iterable[Group]) -> list[Settings]:
    return [group.settings for group in groups]


def list_results(groups: Iterable[Group]) -> list[Results]:
    return [results for group in groups for results in group.results.values()]


def split_into_series(groups: Sequence[Group], key: str) -> dict[str, list[Group]]:
    """Return, by title, the scored groups that differ only in `key` and in what it determines."""
    all_series = []
    usable = [g for g in groups if g.scores and is_number(g.settings.get(key))]
    for peers in group_by((g for g in usable if not g.changed_sources), lambda g: g.learner):
        settings = list_settings(peers)
        fixed = [k for k in find_swept_keys(settings) if not is_determined_by(settings, k, key)]
        # Another part, or an encoder with other content, makes another learner.
        fixed += [*CONTENT_KEYS, *{k for s in settings for k in s if k.endswith(".name")}]
        all_series += group_by(peers, lambda g: serialise_value([*map(g.settings.get, fixed)]))  # noqa: B023
    shared = [
        {k: v for k, v in first.items() if k != key and all(s.get(k) == v for s in others)}
        for first, *others in map(list_settings, all_series)
    ]
    names = [series[0].name for series in all_series]
    titles = [
        title
        if not name
        else name + title.removeprefix(series[0].learner) * (names.count(name) > 1)
        for title, name, series in zip(build_labels(shared), names, all_series, strict=True)
    ]
    return dict(zip(titles, all_series, strict=True))


def _has_data(record: Record) -> bool:
    return record.content["data"]["fingerprint"] is not None


def _measure_completeness(results: Results) -> tuple[bool, int]:
    return bool(results.get("class_errors")), len(results["metrics"])


def _extract_settings(record: Record) -> Settings:
    config = record.content["config"]
    settings = {k: v for k, v in flatten_config(config).items() if not k.startswith(EXECUTION_KEYS)}
    for key in find_overruled_settings(config):
        settings.pop(key, None)
    for key, (owners, neutral_value) in ADDED_SETTINGS.items():
        # A plug-in may have inherited the setting since an earlier run.
        if settings.get(key, neutral_value) == neutral_value:
            settings.pop(key, None)
            part = config.get(key.partition(".")[0])
            if part is not None and str(part.get("_target_")).startswith(owners):
                settings[key] = neutral_value
    settings["fingerprint"] = record.content["data"]["fingerprint"]
    settings["revision"] = record.content.get("revision", 0)
    settings["learner.class"] = config["learner"].get("_target_")
    if digests := sorted(record.content.get("sources", {}).values()):
        settings["sources"] = hashlib.sha256(serialise_value(digests).encode()).hexdigest()[:8]
    return settings


def _infer_group_settings(settings: Settings, groups: Sequence[Group]) -> Settings:
    """For a run that never read its data, return its group's settings, or else its problem's."""
    unknown = {*CONTENT_KEYS, *(key for key in LATE_DEFAULTS if settings.get(key, 0) is None)}

    def is_match(group: Group, prefixes: str | tuple[str, ...] = "") -> bool:
        keys = [k for k in (settings | group.settings).keys() - unknown if k.startswith(prefixes)]
        return all(settings.get(key, ...) == group.settings.get(key, ...) for key in keys)

    for group in groups:
        if is_match(group) and not group.changed_sources:
            return group.settings
    for group in groups:
        if is_match(group, PROBLEM_KEYS):
            return settings | {"fingerprint": group.settings["fingerprint"]}
    return settings


def _choose_main_metric(peers: Sequence[Group]) -> str:
    if peers[0].is_regression:
        return "mae"
    if peers[0].settings.get("dataset.order") == "given":
        return "prequential"
    if not peers[0].is_stream:
        return "online_test"
    # Results of earlier releases have no final_accuracy.
    is_current = (g.get_values("ra").keys() <= g.get_values("final_accuracy").keys() for g in peers)
    return "final_accuracy" if all(is_current) else "ra"


def _label_problem(peers: Sequence[Group], groups: Sequence[Group]) -> str:
    """Name the problem of `peers`, with the settings in which it differs from other `groups`."""
    settings, name = peers[0].settings, peers[0].settings["dataset.name"]
    same_name = [s for s in list_settings(groups) if s["dataset.name"] == name]
    # A null fingerprint, of a run that read no data, is no difference.
    known = [{k: v for k, v in s.items() if v or k != "fingerprint"} for s in same_name]
    keys = [k for k in find_varying_keys(known) if k.startswith(PROBLEM_KEYS) and k in settings]
    words = [name, f"{settings.get('dataset.split', 'test')} split"]
    words += ["regression"] * peers[0].is_regression
    words += [f"{k.rpartition('.')[2]}={settings[k]}" for k in keys if k != "dataset.split"]
    if not peers[0].is_stream:
        words += [f"{g.first['classes_seen'][-1]} classes" for g in peers if g.results][:1]
    return ", ".join(map(str, words))
