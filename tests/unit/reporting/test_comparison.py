"""`compare` with another system's predictions, row names and an output file."""

import json
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from speechbrain_ser.config.migrations import FORMAT_VERSION
from tests.support.common import run_cli

SEGMENT_IDS = ["01", "02", "03", "04", "05", "06"]
REFERENCES = ["anger", "anger", "fear", "anger", "anger", "fear"]
# Recall is 3 of 4 for anger and 1 of 2 for fear.
THEIR_ROWS = ["01,anger", "02,fear", "03,fear", "04,anger", "05,anger", "06,anger"]
LATEX_DOCUMENT = r"\documentclass{article}\usepackage{array,graphicx}\begin{document}\input{table}\end{document}"


def write_run(name, columns, seed=0, **metrics):
    directory = Path(name)
    directory.mkdir(parents=True)
    table = pd.DataFrame({"ID": SEGMENT_IDS, "fold": [1, 1, 1, 2, 2, 2], "speaker": list("aaabbb"), **columns})
    table.to_csv(directory / "predictions.csv", index=False)
    defaults = {"format_version": FORMAT_VERSION, "corpus": "Toy", "synthetic": False, "labels": ["anger", "fear"]}
    (directory / "metrics.json").write_text(json.dumps(defaults | metrics))
    record = {"format_version": FORMAT_VERSION, "settings": {"seed": seed}, "inputs": {}}
    (directory / "run.json").write_text(json.dumps(record))


def write_their_file(rows=THEIR_ROWS, header="ID,predicted"):
    Path("theirs.csv").write_text("\n".join([header, *rows]) + "\n")


def compare_to_csv(*arguments, **options):
    run_cli("compare", *arguments, output="table.csv", **options)
    return pd.read_csv("table.csv")


@pytest.fixture(autouse=True)
def _write_inputs(_use_temporary_working_directory):
    write_run("ours", {"label": REFERENCES, "predicted": REFERENCES})
    write_their_file()


def test_file_is_scored_with_the_references_of_the_run():
    write_their_file(THEIR_ROWS[::-1])
    table = compare_to_csv("theirs.csv", "ours", "--names", "Theirs", "Ours")
    assert table[["model", "recall_anger", "recall_fear", "ua"]].to_numpy().tolist() == [
        ["Theirs", 75, 50, 62.5],
        ["Ours", 100, 100, 100],
    ]
    # Both speakers improve, so 2 of the 4 sign flips are as extreme.
    assert table.loc[1, ["difference", "p"]].tolist() == [37.5, 0.5]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("id;Prediction", [row.replace(",", "; ").upper() for row in THEIR_ROWS]),
        ("file,predicted", [f"C:\\clips\\{row.replace(',', '.wav,')}" for row in THEIR_ROWS]),
        (",ID,predicted", [f"{index},{row[1:]}" for index, row in enumerate(THEIR_ROWS)]),
        ("ID,predicted", [*THEIR_ROWS, THEIR_ROWS[0]]),
    ],
)
def test_spellings_of_a_file_give_the_same_score(header, rows):
    write_their_file(rows, header)
    assert compare_to_csv("ours", "theirs.csv")["ua"].tolist() == [100, 62.5]


def test_rows_outside_the_test_set_are_counted(capsys):
    write_their_file([*THEIR_ROWS, "07,joy", "08,"])
    assert compare_to_csv("ours", "theirs.csv")["ua"].tolist() == [100, 62.5]
    assert "2 rows of theirs.csv are not test segments" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("header", "rows", "expected_message"),
    [
        ("ID,predicted", THEIR_ROWS[1:], "no row for 1 of the run's 6 test segments, such as '01'"),
        ("ID,predicted", [*THEIR_ROWS, "02,anger"], "rows 3 and 8 give different predictions for '02'"),
        ("ID,predicted", ["01,ang", *THEIR_ROWS[1:]], "the file predicts 'ang'"),
        ("ID,predicted,note", ["01,,silent", *THEIR_ROWS[1:]], "empty for 1 test segments, such as row 2 (silent)"),
        ("ID,predicted,label", ["01,anger,fear", *THEIR_ROWS[1:]], "row 2 ('fear', not 'anger')"),
        ("ID,emotion", THEIR_ROWS, "has no predicted column"),
    ],
)
def test_invalid_file_is_rejected(header, rows, expected_message, run_cli_expecting_error):
    write_their_file(rows, header)
    assert expected_message in run_cli_expecting_error("compare", "ours", "theirs.csv", output="table.md")
    assert not Path("table.md").exists()


def test_null_label_is_an_error_but_not_a_class(capsys):
    write_their_file(["01,ang", "02,other", "03,fear", "04,ang", "05,ang", "06,"])
    row = compare_to_csv("theirs.csv", "ours", label_map="{ang: anger, other: null, '': null}").iloc[0]
    assert row["ua"] == 62.5
    assert row["macro_f1"] == pytest.approx(100 * (6 / 7 + 2 / 3) / 2)
    assert "2 of the 6 predictions of theirs.csv are none of the tested classes" in capsys.readouterr().out


def test_seeds_are_one_named_row(run_cli_expecting_error):
    write_run("seeds/seed_0", {"label": REFERENCES, "predicted": REFERENCES})
    write_run("seeds/seed_1", {"label": REFERENCES, "predicted": ["anger"] * 6}, seed=1)
    table = compare_to_csv("seeds", "theirs.csv", "--names", "Ours", "Theirs")
    assert table[["model", "seeds", "recall_fear", "ua"]].to_numpy().tolist() == [
        ["Ours", 2, 50, 75],
        ["Theirs", 1, 50, 62.5],
    ]
    message = run_cli_expecting_error("compare", "seeds", "theirs.csv", "--names", "A", "B", "C")
    assert "expected 2 names, got 3" in message


def test_ratings_are_scored_by_ccc(run_cli_expecting_error):
    ratings = [1, 2, 3, 1, 2, 3]
    write_run("rated", {"arousal": ratings, "predicted_arousal": ratings}, labels=[], targets=["arousal"])
    assert "row 2: predicted_arousal 'anger' is not" in run_cli_expecting_error("compare", "rated", "theirs.csv")

    write_their_file([f"0{index};{rating},5" for index, rating in enumerate(ratings, 1)], "ID;predicted")
    # The variance is 2/3, and the offset is 1/2.
    assert compare_to_csv("rated", "theirs.csv")["ccc"].tolist() == pytest.approx([1, (4 / 3) / (4 / 3 + 1 / 4)])
    run_cli("compare", "rated", "theirs.csv", output="table.md")
    assert "| theirs.csv | 0.842 |" in Path("table.md").read_text()


@pytest.mark.parametrize(
    ("file_name", "expected_cells"),
    [
        ("table.tex", [r"{}=a\_b \& 5\% & 75.0 & 50.0 & 62.5 &", "{}*ours* &"]),
        ("table.md", ["| =a_b & 5% | 75.0  | 50.0  | 62.5  |", r"| \*ours\* "]),
        ("table.csv", ["\n'=a_b & 5%,1,75,50,62.5,"]),
    ],
)
def test_names_stay_text(file_name, expected_cells):
    run_cli("compare", "theirs.csv", "ours", "--names", "=a_b & 5%", "*ours*", output=file_name)
    for cell in expected_cells:
        assert cell in Path(file_name).read_text()


def test_latex_table_compiles():
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    write_their_file([*THEIR_ROWS, "07,joy"])  # puts the name in the caption too
    run_cli("compare", "ours", "theirs.csv", "--names", "[a] \\b", "#1 {é} _ & %\n\n$", output="table.tex")
    subprocess.run(["pdflatex", "-halt-on-error", LATEX_DOCUMENT], capture_output=True, check=True)


def test_synthetic_file_marks_the_table():
    write_their_file([f"{row},synthetic" for row in THEIR_ROWS], "ID,predicted,model_data")
    run_cli("compare", "ours", "theirs.csv", output="table.tex")
    assert "SYNTHETIC" in Path("table.tex").read_text()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["theirs.csv"], "got only files"),
        (["ours", "missing.csv"], "There is no table missing.csv"),
        (["ours", "theirs.csv", "--split=valid"], "theirs.csv is not a run"),
        (["ours", "--output=table.pdf"], "must name a .tex, .csv or .md file"),
        (["ours", "theirs.csv", "--output=theirs.csv"], "would overwrite an input"),
        (["ours", "--output=ours/predictions.csv"], "is not from `compare`"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, expected_message, run_cli_expecting_error):
    assert expected_message in run_cli_expecting_error("compare", *arguments)
