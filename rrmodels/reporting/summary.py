"""A summary: tables and notes, as text, LaTeX, HTML or CSV."""

import html
import textwrap
from collections.abc import Sequence
from itertools import zip_longest

from statsmodels.iolib import summary

from rrmodels.data.answers import describe_coding
from rrmodels.data.arms import MAX_PRINTED_DESIGNS, Arms
from rrmodels.designs.meanings import describe_meanings
from rrmodels.estimation.spec import ModelSpec
from rrmodels.reporting.tables import Table, choose_latex_size, escape_latex, format_csv

_WIDTH, _NOTE_WIDTH = 78, 60
_MAX_PRINTED_SIZE = 12


class Summary(summary.Summary):
    """Tables and notes, in which the user's names and labels stay text in every format.

    Parameters
    ----------
    tables : sequence of Table
    notes : sequence of str
        Paragraphs that follow the tables.
    """

    _min_width = _WIDTH

    def __init__(self, tables: Sequence[Table], notes: Sequence[str] = ()) -> None:
        self.tables, self.notes = list(tables), list(notes)

    @property
    def _width(self) -> int:
        return max(self._min_width, *(table.width for table in self.tables))

    @property
    def extra_txt(self) -> str | None:
        """The notes, wrapped to the width of the tables."""
        width = max(self._width, _NOTE_WIDTH)
        wrapped = (textwrap.fill(note, width, break_on_hyphens=False) for note in self.notes)
        return "\n".join(wrapped) or None

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes."""
        self.notes += etext

    def as_text(self) -> str:
        """Write the summary as plain text, with tables of one width."""
        tables = (table.as_text(self._width) for table in self.tables)
        text = "\n\n".join([*tables, self.extra_txt or ""])
        return "\n".join(line.rstrip() for line in text.rstrip().splitlines())

    def as_latex(self) -> str:
        """Write the summary as LaTeX, which needs the booktabs package."""
        size = choose_latex_size(max(table.width for table in self.tables))
        tables = (table.as_latex_tabular(stretch=True) for table in self.tables)
        start = rf"\begingroup\setlength{{\tabcolsep}}{{3pt}}{size}"
        return "\n".join([start, *tables, self._format_latex_notes(), r"\endgroup"])

    def _format_latex_notes(self) -> str:
        notes = (rf"\noindent {escape_latex(note)}\par" for note in self.notes)
        # Notes are never larger than their tables.
        size = choose_latex_size(max(self._width, _WIDTH))
        return "\n".join([rf"{size}\raggedright", *notes])

    def as_html(self) -> str:
        """Write the summary as HTML."""
        tables = (table.as_html("100%") for table in self.tables)
        style = "margin:.2em 0;font-size:90%"
        notes = (f'<p style="{style}">{html.escape(note)}</p>' for note in self.notes)
        max_width = 0.6 * max(self._width, _NOTE_WIDTH)
        start = f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:{max_width:.0f}em">'
        return "\n".join([start, *tables, *notes, "</div>"])

    def as_csv(self) -> str:
        """Write the summary as CSV."""
        notes = [format_csv([[note] for note in self.notes])] if self.notes else []
        return "\n".join([*(table.as_csv() for table in self.tables), *notes])

    def __repr__(self) -> str:
        return self.as_text()


def format_metadata(metadata: Sequence[tuple[str, str]], title: str) -> Table:
    """Lay out the labelled values of `metadata` in two columns."""
    pairs = [(f"{label}:", value) for label, value in metadata]
    half = (len(pairs) + 1) // 2
    rows = [[*a, *b] for a, b in zip_longest(pairs[:half], pairs[half:], fillvalue=("", ""))]
    indices = [index for index, (label, _) in enumerate(metadata) if label == "Dep. Variable"]
    name_cells = [(index % half, 2 * (index // half) + 1) for index in indices]
    return Table(rows, title=title, align="lrlr", label_cells=name_cells)


def format_design_names(arms: Arms) -> list[str]:
    """Return each design's name with its arm, or their count if there are many."""
    if arms.labels is not None and len(arms.labels) <= _MAX_PRINTED_SIZE:
        pairs = zip(arms.designs, arms.labels, strict=True)
        return [f"{design.name} in arm {label}" for design, label in pairs]
    if len(arms) <= MAX_PRINTED_DESIGNS:
        return [design.name for design in arms.designs]
    return [f"{len(arms):,} designs that vary by row, such as {arms.designs[0].name}"]


def describe_design(spec: ModelSpec) -> list[str]:
    """Return the summary's notes on the design of `spec`, its answers and their coding."""
    arms = spec.sample.arms
    notes = [f"Design: {'; '.join(format_design_names(arms))}."]
    if arms.answers:
        notes += describe_meanings(arms.designs, arms.labels)
    else:
        notes.append("Answers: the numbers as reported, after scrambling.")
    if spec.source.has_known_coding:
        notes.append(f"Coding: {describe_coding(spec.source.coding, arms.answers)}.")
    return notes


def format_design_tables(arms: Arms) -> list[Table]:
    """Format the matrices of the designs, unless there are many or they are large."""
    tables: list[Table] = []
    if len(arms) > MAX_PRINTED_DESIGNS or max(arms.matrices.shape[1:]) > _MAX_PRINTED_SIZE:
        return tables
    for index, design in enumerate(arms.designs):
        pairs = zip(design.answers, design.matrix, strict=True)
        rows = [[f"answer {answer}", *(f"{p:.4f}" for p in row)] for answer, row in pairs]
        headers = ["P(answer | truth)", *(f"truth {truth}" for truth in design.truths)]
        arm = arms.labels[index] if arms.labels else index + 1
        tables.append(Table(rows, headers, "Design" if len(arms) == 1 else f"Design of arm {arm}"))
    return tables
