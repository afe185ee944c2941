import csv
import io
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from example_fits import FITS, ODD_COLUMN, ODD_LEVELS, OTHERS, get_example
from hypothesis import given
from hypothesis import strategies as st

import rrmodels as rr
from rrmodels.reporting.summary import Summary
from rrmodels.reporting.tables import Table, format_latex

NAMES = ["a_b", "5% & <i>", "=1+1"]
TITLE, NOTE = "Pay_1 & 10% <u>", "@risk: 5% of R&D <s>"
TERMS = [f'Q("{ODD_COLUMN}")', *(f"kind[T.{level}]" for level in ODD_LEVELS[1:])]


def outputs():
    results = [get_example(name) for name in ("odd", "diverged", "boundary")]
    summary = get_example("odd").summary(title=TITLE)
    summary.add_extra_txt([NOTE])
    return {"table": rr.table(results, NAMES, title=TITLE, notes=NOTE), "summary": summary}


def get_expected_texts(kind):
    return [*TERMS, TITLE, NOTE, *NAMES * (kind == "table")]


def extract_html_texts(output):
    return ["".join(node.itertext()) for node in ElementTree.fromstring(output.as_html()).iter()]


def compile_latex(parts, directory):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (directory / "paper.tex").write_text("\n\n".join([start, *parts, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    run = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-2000:]
    return run.stdout


@pytest.mark.parametrize("kind", ["table", "summary"])
def test_names_stay_text(kind):
    output = outputs()[kind]
    cells = [cell for line in csv.reader(io.StringIO(output.as_csv())) for cell in line]
    for text in get_expected_texts(kind):
        assert text in output.as_text()
        assert text in extract_html_texts(output)
        assert ("'" + text if text[0] in "=@" else text) in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]


@pytest.mark.parametrize("kind", ["table", "summary"])
def test_names_survive_pdflatex(kind, tmp_path):
    compile_latex([outputs()[kind].as_latex()], tmp_path)
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not installed")
    page = subprocess.check_output(["pdftotext", "-raw", "paper.pdf", "-"], cwd=tmp_path).decode()
    # LaTeX's default font draws an underscore as a rule, which is not text.
    for text in [ODD_COLUMN, ODD_LEVELS[1], TITLE, NOTE, *NAMES * (kind == "table")]:
        assert "".join(text.replace("_", "").split()) in "".join(page.replace("_", "").split())


def test_every_summary_and_table_compiles_and_fits_the_page(tmp_path):
    results = [get_example(name) for name in FITS | OTHERS]
    parts = [each.as_latex() for r in results for each in (r.summary(), rr.table(r))]
    every = [[chr(code), f"[{chr(code)}1"] for code in [*range(128), 0x3B8, 0x2265, 0x2081, 0xE9]]
    parts += [Table(every[at : at + 20]).as_latex_tabular() for at in range(0, len(every), 20)]
    parts += [rr.table(results[:4], title="Four").as_latex(label="tab:four_fits")]
    assert "Overfull \\hbox" not in compile_latex(parts, tmp_path)


@pytest.mark.parametrize("name", FITS | OTHERS)
def test_a_summary_has_tables_of_one_width(name):
    lines = get_example(name).summary().as_text().splitlines()
    assert {len(line) for line in lines if set(line) in ({"="}, {"-"})} == {max(map(len, lines))}


def test_numbers_are_set_as_mathematics():
    assert format_latex("-1.50e-07") == r"$-$1.50$\times10^{-7}$"
    assert format_latex("[-inf, 2.0]") == r"{[}$-\infty$, 2.0]"


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1))
def test_any_label_comes_back_from_html_and_csv(label):
    output = Summary([Table([[label, "-1.0"]], ["", label], label, hang=True)], [label])
    assert extract_html_texts(output).count(label) >= 4
    assert list(csv.reader(io.StringIO(output.as_csv())))[2] in (
        [label, "-1.0"],
        [f"'{label}", "-1.0"],
    )
