"""The commands of the annotation guide, from calls to an adapted model with alerts. Its labels are model-labelled."""

import re
import shlex
import textwrap
from pathlib import Path

import pandas as pd
import pytest

from speechbrain_ser.models.serialization import load_description
from tests.support.common import REPOSITORY_ROOT, get_real_data, read_metrics, run_cli

pytestmark = pytest.mark.real_data

GUIDE_PATH = REPOSITORY_ROOT / "docs/guides/annotate.md"


def run_guide():
    """Run each shell block of the guide, and return the names of the subcommands in them."""
    subcommands = []
    for block in re.findall(r"```sh\n(.*?) *```", GUIDE_PATH.read_text(), re.DOTALL):
        source = textwrap.dedent(block)
        python_script = re.fullmatch(r"python - <<'END'\n(.*)END\n", source, re.DOTALL)
        if python_script:
            exec(python_script[1], {})
            continue
        program, *arguments = shlex.split(source.replace("\\\n", ""))
        assert program == "speechbrain-ser"
        run_cli(*arguments)
        subcommands.append(arguments[0])
    return subcommands


def test_guide_adapts_starter_to_mono_calls(capsys, run_cli_expecting_error):
    Path("data").mkdir()
    Path("data/calls").symlink_to(get_real_data("calls"))
    assert run_guide() == ["analyze", "select", "labels", "train", "alerts"]

    # Of 50 segments, 10 and 15 are "anger", and 45 agree: (0.9 - 0.62) / (1 - 0.62).
    output = capsys.readouterr().out
    assert "kappa of first and second: 0.74, on 50 segments" in output
    assert "Against starter, UA changed by" in output
    table = pd.read_csv("labelled.csv", index_col="ID")
    segments = pd.concat(pd.read_csv(f"analysis/{wav.stem}.csv", index_col="ID") for wav in Path("calls").iterdir())
    assert table["speaker"].equals(segments["speaker"][table.index])
    assert (table["sample"] == "random").sum() == 10

    predictions = pd.read_csv("results/mine/predictions.csv", index_col="ID")
    assert set(predictions.index) == set(table.dropna(subset="label").index)
    assert predictions.groupby("speaker")["fold"].nunique().max() == 1
    assert (predictions["start_predicted"] == segments["predicted"][predictions.index]).mean() > 0.9
    assert read_metrics(Path("results/mine"))["labels"] == ["anger", "fear", "happiness", "neutral", "sadness"]

    random_labels = table["label"][table["sample"] == "random"].dropna()
    expected_prior = ((random_labels == "neutral").sum() + 10) / (len(random_labels) + 50)
    description = load_description(Path("my_model"))
    assert description.output_transform.class_priors[3] == pytest.approx(expected_prior)
    assert description.alert_threshold.calls == 3
    assert load_description(Path("results/mine/model")).alert_threshold is None

    # The model is refused on its own training audio, and on the starter's.
    for calls in ("calls", "data/calls"):
        arguments = ["alerts", "my_model", calls, "--skip_training_calls"]
        assert "trained on all" in run_cli_expecting_error(*arguments, per_hour=2, output_folder="out")
