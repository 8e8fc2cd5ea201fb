"""Writing a report on all the runs below a directory."""

import json
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from caml.errors import InputError
from caml.evaluation.statistics import estimate_mean
from caml.files import write_text
from caml.reporting.comparison import compare_groups
from caml.reporting.formats import Table, format_latex, format_markdown
from caml.reporting.gallery import build_figures
from caml.reporting.groups import Group, group_runs, list_results, list_settings
from caml.reporting.metrics import COST_KEYS, get_metric_definitions, get_metric_titles
from caml.reporting.presentation import Presentation
from caml.reporting.published import find_published
from caml.reporting.records import find_runs, read_records
from caml.reporting.selection import rename_groups, select_groups
from caml.reporting.settings import find_varying_keys, group_by
from caml.reporting.spreadsheet import write_csv
from caml.reporting.style import save_figure, show_percent
from caml.reporting.tables import build_tables

GENERATOR_TAG = b'<meta name="generator" content="caml-report">'
STATISTICS = ("mean", "ci95", "difference", "difference_ci95", "p_holm", "published", "seeds")


def write_report(
    runs: Path, output: Path, baseline: str | None = None, presentation: Presentation | None = None
) -> tuple[list[Table], list[str]]:
    """Write the report on `runs` to `output`. Return its tables, and warnings about bad files."""
    records, warnings = read_records(find_runs(runs))
    if not (groups := group_runs(records)):
        reason = f": {warnings[0]}" if warnings else ""
        raise InputError(f"runs={runs}: there is no finished run below it{reason}")
    _check_output_directory(output)
    presentation = presentation or Presentation()
    groups = select_groups(groups, presentation)
    methods_by_name = dict(zip(presentation.names, presentation.methods, strict=False))
    compare_groups(groups, methods_by_name.get(baseline or "", baseline))
    rename_groups(groups, presentation)
    # A file that cannot be assigned to a group may belong to any table.
    note = "".join(f" {warning}." for warning in warnings)
    tables = [
        table._replace(note=table.note + note)
        for table in build_tables(groups, presentation.columns)
    ]
    keys = find_varying_keys(list_settings(groups))
    rows = [_summarise_group(group, keys) for group in groups]
    header = list(dict.fromkeys(key for row in rows for key in row))
    write_csv(output / "summary.csv", header, ([*map(row.get, header)] for row in rows))
    write_text(output / "tables.md", "\n".join(map(format_markdown, tables)))
    write_text(output / "tables.tex", "\n".join(map(format_latex, tables)))
    figures = list(_save_figures(groups, output / "figures"))

    warnings += [record.reason for record in records if record.state == "damaged"]
    warnings += [error for group in groups for error in group.array_errors.values()]
    # A name such as `forgetting` has another definition under each objective.
    by_objective = map(list_results, group_by(groups, lambda group: group.is_regression))
    definitions = dict.fromkeys(x for part in by_objective for x in get_metric_definitions(part))
    templates = Environment(loader=PackageLoader("caml.reporting", "."), autoescape=True)
    content = {"groups": groups, "tables": tables, "figures": figures, "definitions": definitions}
    content |= {"title": runs.resolve().name, "warnings": warnings}
    write_text(output / "index.html", templates.get_template("report.html.jinja").render(content))
    return tables, warnings


def _check_output_directory(output: Path) -> None:
    """Raise if the report would overwrite a file that is not from an earlier report."""
    page, summary = output / "index.html", output / "summary.csv"
    if page.exists() and GENERATOR_TAG not in page.read_bytes():
        raise InputError(f"{page} exists and is not a report; choose another output=")
    if not (page.exists() or (summary.exists() and summary.read_bytes()[:11] == b"data,group,")):
        for path in filter(Path.exists, (summary, output / "tables.md", output / "tables.tex")):
            raise InputError(f"{path} exists and is not a report's; choose another output=")


def _save_figures(groups: Sequence[Group], directory: Path) -> Iterator[dict[str, Any]]:
    """Save each figure as PNG and PDF, and yield its entry for the page."""
    name_counts = Counter[str]()
    for name, caption, figure in build_figures(groups):
        name_counts[name] += 1
        stem = name if name_counts[name] == 1 else f"{name}_{name_counts[name]}"
        if groups[0].presentation.percent:
            show_percent(figure)
        png = b64encode(save_figure(figure, directory / f"{stem}.png")).decode()
        figure.set_layout_engine("none")  # the PDF reuses the layout of the PNG
        save_figure(figure, directory / f"{stem}.pdf")
        yield {"name": stem, "caption": caption, "png": png, "inches": figure.get_figwidth()}


def _summarise_group(group: Group, setting_keys: Sequence[str]) -> dict[str, Any]:
    """Return the group's row of summary.csv."""
    row: dict[str, Any] = {"data": group.problem_label, "group": group.label}
    for key in setting_keys:
        value = group.settings.get(key)
        row[key] = json.dumps(value) if isinstance(value, list) else value
    row["seeds"] = len(group.results)
    for state in ("failed", "unfinished", "damaged"):
        row[state] = sum(run.state == state for run in group.excluded)
    row["rank"] = group.rank
    row["uses_task_labels"] = group.uses_task_labels
    row["outdated"] = bool(group.changed_sources)
    row["baseline"] = group.baseline and group.baseline.label
    row["pairs"] = group.pair_count or None
    row |= {key: group.get_mean_cost(key) for key in COST_KEYS}
    published = find_published(group.settings).get("metrics", {})
    for metric in get_metric_titles(list_results([group])):
        if values := list(group.get_values(metric).values()):
            difference = group.differences.get(metric, (None, None, None))
            cells = (*estimate_mean(values)[:2], *difference, published.get(metric), len(values))
            row |= {f"{metric}_{name}": cell for name, cell in zip(STATISTICS, cells, strict=True)}
        else:
            row |= {f"{metric}_mean": None, f"{metric}_seeds": 0}
    return row
