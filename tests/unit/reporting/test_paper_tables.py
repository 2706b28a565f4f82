"""Writing the paper's tables."""

import shutil
import subprocess

import pandas as pd
import pytest

from speechbrain_ser.reporting.paper_tables import write_table

LATEX_DOCUMENT = r"\documentclass{article}\usepackage{array,graphicx}\begin{document}\input{wide}\end{document}"


@pytest.fixture
def wide_table_path(tmp_path):
    row = {"Model": "[a] 100% #1 & $2_x " * 8} | {f"class {index}": "64.5 (paper: 64.5)" for index in range(7)}
    write_table(pd.DataFrame([row]), tmp_path / "wide", "Table 6: speech encoders", is_synthetic=False)
    return tmp_path / "wide.tex"


def test_wide_latex_table_fits_the_page(wide_table_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    command = ["pdflatex", "-halt-on-error", LATEX_DOCUMENT]
    process = subprocess.run(command, cwd=wide_table_path.parent, capture_output=True, text=True, check=True)
    assert "Overfull" not in process.stdout


def test_latex_caption_omits_table_number(wide_table_path):
    assert r"\caption{Speech encoders}" in wide_table_path.read_text()
