"""Ranking each learner's settings on the validation split."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from caml.errors import InputError
from caml.reporting.groups import Group, group_runs, list_results, list_settings
from caml.reporting.records import find_runs, read_records
from caml.reporting.settings import find_swept_keys, group_by, is_number


class Search:
    """One learner's `groups` on one problem. `ranked` lists them from the best to the worst."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups, self.learner = groups, groups[0].learner
        # A group with an excluded run has no rank, because its mean has survivorship bias.
        complete = [g for g in groups if g.scores and not (g.excluded or g.changed_sources)]
        # A sweep that was extended has run some groups on seeds that may be easier.
        seeds = set.intersection(*(set(g.scores) for g in complete)) if complete else ()
        means = {g: fmean(g.scores[seed] for seed in seeds or g.scores) for g in complete}
        self.ranked = sorted(complete, key=means.__getitem__, reverse=not groups[0].is_regression)

    def describe_winner(self) -> str:
        best, keys = self.ranked[0].settings, find_swept_keys(list_settings(self.groups))
        values = [f"{key.removesuffix('.name')}={best[key]}" for key in keys if key in best]
        return " ".join([f"learner={self.learner}", *values])

    def describe_edge_values(self) -> Iterator[str]:
        """Yield a sentence for each best value that is the minimum or maximum of its range."""
        all_settings = list_settings(self.groups)
        for key in find_swept_keys(all_settings) if self.ranked else ():
            values = {settings[key] for settings in all_settings if is_number(settings.get(key))}
            best = self.ranked[0].settings.get(key)
            # Below zero there is nothing to try.
            if len(values) > 1 and is_number(best) and best in {min(values), max(values)} - {0}:
                yield (
                    f"{self.learner}'s best {key}={best} is at the edge of its range, "
                    f"the {'lowest' if best == min(values) else 'highest'} that was tried."
                )


def find_searches(groups: Sequence[Group]) -> list[Search]:
    groups = [group for group in groups if group.settings.get("dataset.split") == "validation"]
    # A job with invalid settings has no learner class.
    groups = [group for group in groups if group.results or group.settings["learner.class"]]
    return list(map(Search, group_by(groups, lambda group: (group.problem, group.learner))))


def load_finished_searches(sweep: Path, learners: Sequence[str] = ()) -> list[Search]:
    """Return the searches below `sweep` of the `learners`, or of all. Each has a best group."""
    records, warnings = read_records(find_runs(sweep))
    groups = group_runs(records)
    if not list_results(groups):
        raise InputError(f"best_of={sweep}: there is no finished run below it")
    searches = find_searches(groups)
    if not any(list_results(search.groups) for search in searches):
        raise InputError(
            f"best_of={sweep} was scored on the test split, and selecting by it would bias the "
            "winners' scores; run the search with dataset.split=validation"
        )
    for name in sorted(set(learners) - {search.learner for search in searches}):
        raise InputError(f"best_of={sweep} has no runs of learner={name}")
    searches = [search for search in searches if not learners or search.learner in learners]
    excluded = [run for search in searches for group in search.groups for run in group.excluded]
    for reason in [*warnings, *(run.reason for run in excluded if run.state != "failed")]:
        raise InputError(f"best_of={sweep} is not complete ({reason}); run that sweep again")
    for name in (search.learner for search in searches if not search.ranked):
        others = sorted({search.learner for search in searches if search.ranked} - {name})
        raise InputError(
            f"best_of={sweep}: every setting of {name} failed, is outdated or has no score"
            + f"; choose the others with learner={','.join(others)}" * bool(others)
        )
    return searches
