"""statsmodels' summary of DataFrames, with text escaped in HTML and LaTeX."""

from numbers import Real

from statsmodels.iolib import summary2

from rrmodels.reporting.summary import Summary
from rrmodels.reporting.tables import Table, format_latex


class FrameSummary(summary2.Summary):
    """A summary whose ``tables`` are DataFrames of unescaped text and numbers."""

    def _format_tables(self) -> list[Table]:
        tables = []
        for frame, settings in zip(self.tables, self.settings, strict=True):
            start = 0 if settings["index"] else 1
            rows = [
                [
                    str(label),
                    *(settings["float_format"] % v if isinstance(v, Real) else str(v) for v in row),
                ][start:]
                for label, *row in frame.itertuples()
            ]
            headers = ["", *map(str, frame.columns)][start:] if settings["header"] else None
            alignment = "l" + settings["align"] * (frame.shape[1] - start)
            tables.append(Table(rows, headers, align=alignment))
        return tables

    def as_html(self) -> str:
        """Render the summary as HTML."""
        tables = self._format_tables()
        tables[0].title = self.title
        return Summary(tables, self.extra_txt).as_html()

    def as_latex(self, label: str = "") -> str:
        """Render the summary as a LaTeX table with the key `label`. It needs booktabs."""
        body = Summary(self._format_tables(), self.extra_txt).as_latex()
        caption = rf"\caption{{{format_latex(self.title or '')}}}"
        key = [rf"\label{{{label}}}"] if label else []
        return "\n".join([r"\begin{table}", caption, *key, body, r"\end{table}"])
