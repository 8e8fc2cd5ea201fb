"""Formatting a table as text, Markdown and LaTeX."""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "\n": " ",
}
# Characters that pdfLaTeX's default fonts lack.
_UNSUPPORTED = re.compile(r"[^ -~±Δ°×ßÀ-ÏÑ-ÖØ-Ýà-ïñ-öø-ý\n]+")
# In points, at \footnotesize. Each float has the widths of its text and of its labels: `table` fits
# a column of a two-column paper, and `table*` the page of a one-column conference paper.
FLOAT_WIDTHS = {"table": (218, 88), "table*": (390, 130)}
DIGIT_WIDTH, COLUMN_GAP = 4.5, 6
LINES_PER_PAGE = 45
_DIGIT_WIDE = "0123456789_abcdeghknopqsuvxyz"  # characters about as wide as a digit


class Column(NamedTuple):
    name: str  # in `columns=`
    title: str
    cells: list[str]
    best_rows: Collection[int] = ()
    in_latex: bool = True


class Table(NamedTuple):
    title: str
    columns: list[Column]
    note: str

    def list_rows(self) -> list[tuple[str, ...]]:
        """Return the header, followed by the rows."""
        return list(zip(*((column.title, *column.cells) for column in self.columns), strict=True))

    def __str__(self) -> str:
        header, *rows = self.list_rows()
        return f"{self.title}\n{format_text_table(header, rows)}\n{self.note}"


def format_number(value: float, is_error: bool = False, sign: str = "") -> str:
    """Show three decimals, or at least four significant digits of an error, which has a unit."""
    if not is_error:
        return f"{value:{sign}.3f}"
    return f"{value:{sign}.0f}" if 999.95 <= abs(value) < 1e9 else f"{value:{sign}#.4g}"


def format_interval(
    mean: float, half_width: float | None, is_error: bool, sign: str = "", percent: bool = False
) -> str:
    def format_value(value: float, sign: str = "") -> str:
        return f"{100 * value:{sign}.1f}" if percent else format_number(value, is_error, sign)

    if half_width is None or math.isnan(half_width):
        return format_value(mean, sign)
    return f"{format_value(mean, sign)} ± {format_value(half_width)}"


def format_text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Align the columns, without wrapping or truncating them to a terminal's width."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def format_markdown(table: Table) -> str:
    def escape_text(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))

    header, *rows = table.list_rows()
    lines = (" | ".join(map(escape_text, row)) for row in [header, ["---"] * len(header), *rows])
    body = "".join(f"| {line} |\n" for line in lines)
    return f"## {escape_text(table.title)}\n\n{body}\n{escape_text(table.note)}\n"


def format_latex(table: Table) -> str:
    """Use the booktabs package. Columns that exceed the wider float go into a block below."""
    labels, *columns = (column for column in table.columns if column.in_latex)
    columns_width = sum(COLUMN_GAP + _estimate_width(column) for column in columns)
    for environment in FLOAT_WIDTHS:
        text_width, label_width = FLOAT_WIDTHS[environment]
        if columns_width <= (capacity := text_width - min(_estimate_width(labels), label_width)):
            break
    label_cells = _format_latex_cells(labels, label_width + COLUMN_GAP)
    blocks, used_width = [[label_cells]], 0.0
    for column in columns:
        used_width += (width := COLUMN_GAP + _estimate_width(column))
        if used_width > max(width, capacity):
            blocks.append([label_cells])
            used_width = width
        blocks[-1].append(_format_latex_cells(column, capacity))
    # A float cannot break across pages, so a tall table becomes several.
    row_height = math.ceil(_estimate_width(labels) / label_width)
    row_count, page_size = len(labels.cells), LINES_PER_PAGE // row_height
    pages = [slice(start, start + page_size) for start in range(0, row_count, page_size)]
    parts = [_format_tabular(block, rows) for rows in pages for block in blocks]
    widths = (_estimate_width(Column("", label, [])) for label in labels.cells)
    line_count = sum(math.ceil(width / label_width) for width in widths)
    if len(blocks) * (line_count + 3) <= LINES_PER_PAGE:
        parts = ["\n".join(parts)]
    parts[-1] += f"\n{{\\raggedright {_insert_break_points(table.note, 48)}\\par}}"
    return "".join(
        f"\\begin{{{environment}}}\\centering\\footnotesize\\setlength{{\\tabcolsep}}{{3pt}}\n"
        f"\\caption{{{_escape_latex(table.title)}{', continued' * bool(index)}.}}\n"
        f"{part}\n\\end{{{environment}}}\n"
        for index, part in enumerate(parts)
    )


def _format_tabular(columns: Sequence[list[str]], rows: slice) -> str:
    header, *body = (" & ".join(row) + r" \\" for row in zip(*columns, strict=True))
    begin = rf"\begin{{tabular}}{{@{{}}l{'r' * (len(columns) - 1)}@{{}}}}"
    end = r"\end{tabular}\par\smallskip"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *body[rows], r"\bottomrule", end])


def _estimate_width(column: Column) -> float:
    """Estimate the width in points from the characters. An interval has a smaller font."""

    def measure_in_digits(cell: str) -> float:
        text = _UNSUPPORTED.sub(lambda match: "U+0000 " * len(match[0]), cell)
        widths = (0.65 if c in " .,:()fijlrt" else 1 if c in _DIGIT_WIDE else 1.7 for c in text)
        return sum(widths) - 1.4 * ("±" in cell)

    return DIGIT_WIDTH * max(map(measure_in_digits, (column.title, *column.cells)))


def _format_latex_cells(column: Column, capacity: float) -> list[str]:
    """Return the title and the cells, wrapped if the column exceeds `capacity` points."""
    if _estimate_width(column) + COLUMN_GAP > capacity:
        box = rf"\parbox[t]{{{capacity - COLUMN_GAP:.0f}pt}}"
        texts = (_insert_break_points(cell, 20) for cell in (column.title, *column.cells))
        return [rf"{box}{{\raggedright {text}\strut}}" for text in texts]
    cells = [_escape_latex(column.title)]
    for row, cell in enumerate(column.cells):
        mean, sign, interval = cell.partition(" ± ")
        mean = re.sub(r"^-(?=\d)", "$-$", _escape_latex(mean))
        mean = rf"\textbf{{{mean}}}" if row in column.best_rows else mean
        cells.append(mean + rf"{{\scriptsize\,$\pm${_escape_latex(interval)}}}" * bool(sign))
    return cells


def _insert_break_points(text: str, min_length: int) -> str:
    """Escape `text`, and let words of `min_length` or more break after every eight characters."""
    marked = re.sub(rf"\S{{{min_length},}}", lambda m: re.sub(".{8}", "\\g<0>\0", m[0]), text)
    return r"\allowbreak{}".join(map(_escape_latex, marked.split("\0")))


def _escape_latex(text: str) -> str:
    def encode_for_any_engine(match: re.Match[str]) -> str:
        code_points = " ".join(f"U+{ord(character):04X}" for character in match[0])
        printable = "".join(filter(str.isprintable, match[0]))
        return rf"\ifdefined\Umathcode {printable}\else {code_points}\fi{{}}"

    return _UNSUPPORTED.sub(encode_for_any_engine, text.translate(str.maketrans(_LATEX_ESCAPES)))
