"""Tables of estimates, with escaping for text, HTML, LaTeX and CSV output."""

import html
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import pandas as pd
from statsmodels.iolib.table import SimpleTable

# pdflatex fails on these characters outside math mode.
_SYMBOLS = {
    "LESS-THAN OR EQUAL TO": "leq",
    "GREATER-THAN OR EQUAL TO": "geq",
    "NOT EQUAL TO": "neq",
    "INFINITY": "infty",
}
# Both cases in Unicode order. LaTeX has no command for a letter that looks like a Latin one.
_GREEK_SMALL = (
    r"\alpha \beta \gamma \delta \epsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o \pi "
    r"\rho \varsigma \sigma \tau \upsilon \phi \chi \psi \omega"
)
_GREEK_CAPITAL = (
    r"A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P \Sigma \Sigma T \Upsilon \Phi X "
    r"\Psi \Omega"
)
_ACCENTS = {"\N{COMBINING ACUTE ACCENT}": "acute", "\N{COMBINING DIAERESIS}": "ddot"}


def _build_greek_table() -> dict[str, str]:
    """Map each letter of the Greek alphabet, with its accents and variants, to LaTeX."""
    commands = {chr(code): name for code, name in enumerate(_GREEK_SMALL.split(), 0x3B1)}
    for code, name in enumerate(_GREEK_CAPITAL.split(), 0x391):
        commands[chr(code)] = name if name.startswith("\\") else rf"\mathrm{{{name}}}"
    table = {}
    for letter in filter(str.isalpha, map(chr, range(0x386, 0x400))):
        base, *accents = list(unicodedata.normalize("NFKD", letter))
        if command := commands.get(base):
            for accent in accents:
                command = rf"\{_ACCENTS[accent]}{{{command}}}"
            table[letter] = f"${command}$"
    return table


_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*-`"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {chr(code): " " for code in (*range(32), 127)}
    | {unicodedata.lookup(name): f"$\\{command}$" for name, command in _SYMBOLS.items()}
    | _build_greek_table()
    | {"\N{MINUS SIGN}": "$-$"}
    | {chr(0x2080 + digit): f"$_{digit}$" for digit in range(10)}
)
_NUMBER = re.compile(r"[(\[]?(-?(\d[\d.,]*+(e[-+]\d+)?|inf)(, )?){1,2}[)\]]?\**")
# The maximum characters per line of a 10-point article, at each font size.
_FONT_SIZES = ((66, ""), (74, r"\small"), (82, r"\footnotesize"), (math.inf, r"\scriptsize"))
_ALIGN = {"l": "left", "c": "center", "r": "right"}


def format_numbers(values: Sequence[float], digits: int = 4) -> list[str]:
    """Format `values` uniformly with `digits` decimals, adapted to the largest magnitude."""
    magnitude = max((abs(value) for value in values if math.isfinite(value)), default=0) or 1
    min_decimals = max(digits // 2 - 1, 0) - math.floor(math.log10(magnitude))
    decimals = max(digits, min_decimals) if magnitude < 1e4 else min(digits, 1)
    format_spec = f"z.{decimals}f" if min_decimals <= max(digits, 6) and magnitude < 1e9 else ".2e"
    return ["" if math.isnan(value) else format(value, format_spec) for value in values]


def escape_latex(text: str) -> str:
    """Escape a label for LaTeX. It stays text even if it looks like a number."""
    return re.sub(r"(?<![^\s(=])'(?=\S)", "`", text.translate(_LATEX))


def format_latex(text: str) -> str:
    """Escape text for LaTeX. A number is typeset in math mode."""
    if not _NUMBER.fullmatch(text):
        return escape_latex(text)
    text = re.sub(r"e\+?(-?)0*(\d+)", r"$\\times10^{\1\2}$", text)
    text = re.sub(r"(?<!\{)-", "$-$", text).replace("inf", r"$\infty$")
    # After a row terminator, LaTeX would parse a bracket as an optional argument.
    return re.sub(r"\*+", r"$^{\g<0>}$", text).replace("$$", "").replace("[", "{[}")


def choose_latex_size(width: int) -> str:
    """Choose the font size at which a table of `width` characters fits the page."""
    return next(size for max_width, size in _FONT_SIZES if width <= max_width)


def _split_suffix(cell: str) -> tuple[str, str]:
    """Split off the stars or the bracket that follow a number's last digit."""
    body = cell.rstrip("*)]") if _NUMBER.fullmatch(cell) else cell
    return body, cell[len(body) :]


def _format_hanging_latex(cell: str) -> str:
    body, suffix = _split_suffix(cell)
    markup = f"$^{{{suffix}}}$" if "*" in suffix else suffix
    return format_latex(body) + (rf"\rlap{{{markup}}}" if suffix else "")


def _format_hanging_html(cell: str) -> str:
    body, suffix = _split_suffix(cell)
    return html.escape(body) + (
        f'<span style="position:absolute">{suffix}</span>' if suffix else ""
    )


def escape_csv(text: str) -> str:
    """Quote `text` that a spreadsheet would evaluate as a formula."""
    is_formula = text.lstrip()[:1] in tuple("=+-@") and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def format_csv(rows: Sequence[Sequence[str]]) -> str:
    """Format `rows` of strings as CSV."""
    frame = pd.DataFrame([[escape_csv(cell) for cell in row] for row in rows])
    return frame.to_csv(header=False, index=False, lineterminator="\n")


class Table(SimpleTable):
    """A statsmodels table of text, escaped for each output format.

    Parameters
    ----------
    rows : sequence of sequence of str
        The body. The first cell of each row is its label.
    headers : sequence of str, optional
        A heading for each column, the labels' included.
    title : str
    align : str, optional
        ``l``, ``c`` or ``r`` for each column.
    rules : sequence of int
        Indices of the body rows above which a rule is drawn.
    hang : bool
        Whether stars and closing brackets hang to the right, so that the digits are aligned.
    label_cells : sequence of (int, int)
        The row and column of each body cell, beyond the first column, that holds a label.
    """

    def __init__(
        self,
        rows: Sequence[Sequence[str]],
        headers: Sequence[str] | None = None,
        title: str = "",
        align: str | None = None,
        rules: Sequence[int] = (),
        hang: bool = False,
        label_cells: Sequence[tuple[int, int]] = (),
    ) -> None:
        all_rows = [headers, *rows] if headers else rows
        self._cells = [[" ".join(str(cell).splitlines()) for cell in row] for row in all_rows]
        header_count = int(bool(headers))
        self.body_rows = self._cells[header_count:]
        self.headers = self._cells[0] if header_count else []
        self.align, self._hang = align or "l" + "r" * (len(self._cells[0]) - 1), hang
        self._label_cells = {(header_count + row, column) for row, column in label_cells}
        self._rules = {header_count + rule for rule in (0, *rules)} - {0}
        padded = self._pad_cells() if hang else self._cells
        self._widths = [max(map(len, column)) for column in zip(*padded, strict=True)]
        style = {"data_aligns": self.align, "colsep": "  ", "data_fmts": ["%s"]}
        super().__init__(padded, title=title, txt_fmt=style)
        for rule in self._rules:
            self[rule - 1].dec_below = "header_dec_below"

    def _pad_cells(self) -> list[list[str]]:
        split_rows = [[_split_suffix(cell) for cell in row[1:]] for row in self._cells]
        suffix_width = max(len(suffix) for row in split_rows for _, suffix in row)
        return [
            [row[0], *(body + suffix.ljust(suffix_width) for body, suffix in split_cells)]
            for row, split_cells in zip(self._cells, split_rows, strict=True)
        ]

    @property
    def width(self) -> int:
        """The minimum width of the text output, in characters."""
        return sum(self._widths) + 2 * (len(self._widths) - 1)

    def as_text(self, width: int = 0, **style: Any) -> str:
        """Render the table as text, at least `width` characters wide."""
        # Distribute the extra width between the columns, so that the table spans `width`.
        padding, remainder = divmod(max(width - self.width, 0), max(len(self._widths) - 1, 1))
        first, *others = self._widths
        widths = [first + remainder, *(column_width + padding for column_width in others)]
        return super().as_text(**{"colwidths": widths, **style})

    def as_html(self, width: str = "auto", **style: Any) -> str:
        """Render the table as HTML, with rules as in print. `width` is a CSS length."""
        lines = []
        for row_index, row in enumerate(self._cells):
            cells, rule = [], ";border-top:1px solid" * (row_index in self._rules)
            is_header = bool(self.headers) and not row_index
            for j, (cell, align) in enumerate(zip(row, self.align, strict=True)):
                tag, hang = "th" if is_header else "td", self._hang and j > 0
                css = f"text-align:{_ALIGN[align]};padding:.1em {1.8 if hang else 0.6}em .1em .6em"
                text = _format_hanging_html(cell) if hang else html.escape(cell)
                cells.append(f'<{tag} style="{css}{rule}">{text}</{tag}>')
            lines.append(f"<tr>{''.join(cells)}</tr>")
        if self.title:
            lines.insert(0, f"<caption>{html.escape(self.title)}</caption>")
        css = (
            f"width:{width};margin:.8em 0;border-collapse:collapse;border-top:2px solid;"
            "border-bottom:2px solid;font-variant-numeric:tabular-nums"
        )
        # The last two classes stop MathJax from parsing dollar signs in a notebook.
        classes = "simpletable tex2jax_ignore mathjax_ignore"
        return "\n".join([f'<table class="{classes}" style="{css}">', *lines, "</table>"])

    def render_tabular(self, stretch: bool = False) -> str:
        """Render only the booktabs tabular environment, at full line width if `stretch`."""
        format_value = _format_hanging_latex if self._hang else format_latex

        def format_cell(row: int, column: int) -> str:
            is_header = row == 0 and bool(self.headers)
            is_label = is_header or column == 0 or (row, column) in self._label_cells
            return (escape_latex if is_label else format_value)(self._cells[row][column])

        lines = [
            "\\midrule\n" * (row_index in self._rules)
            + " & ".join(format_cell(row_index, column) for column in range(len(cells)))
            + r" \\"
            for row_index, cells in enumerate(self._cells)
        ]
        columns = self.align[0] + "".join(s + r"@{\qquad}" * self._hang for s in self.align[1:])
        name, start = "tabular", f"{{{columns}}}"
        if stretch:
            name, start = "tabular*", rf"{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{columns}@{{}}}}"
        opening, closing = (
            [rf"\begin{{{name}}}{start}", r"\toprule"],
            [r"\bottomrule", rf"\end{{{name}}}"],
        )
        return "\n".join([*opening, *lines, *closing])

    def as_latex_tabular(self, center: bool = True, stretch: bool = False, **style: Any) -> str:
        """Render the table as a booktabs tabular, under its title."""
        title = f"{escape_latex(self.title)}\\par\\nopagebreak\\smallskip\n" if self.title else ""
        body = title + self.render_tabular(stretch)
        return f"\\begin{{center}}\n{body}\n\\end{{center}}" if center else body

    def as_csv(self, **style: Any) -> str:
        """Render the table as CSV."""
        return (format_csv([[self.title]]) if self.title else "") + format_csv(self._cells)


def format_row_labels(index: pd.Index) -> list[str]:
    """Convert each label of `index` to a string."""
    return [
        ", ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in index
    ]


def format_interval_headers(alpha: float) -> list[str]:
    """Return the column headers of the two confidence limits, as in statsmodels."""
    return [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]


def format_estimates(frame: pd.DataFrame, alpha: float, title: str = "") -> Table:
    """Format the estimate table `frame` as a Table."""
    labels = format_row_labels(frame.index)
    rows = [
        [label, *format_numbers(row)] for label, row in zip(labels, frame.to_numpy(), strict=True)
    ]
    index_header = ", ".join(str(name) for name in frame.index.names if name is not None)
    return Table(
        rows, [index_header, "estimate", "std err", *format_interval_headers(alpha)], title
    )
