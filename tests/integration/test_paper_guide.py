"""The guide that goes from a new fusion to a LaTeX table, run as it is written, with look-alikes of its models."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import transformers

from tests.support.common import REPOSITORY_ROOT, read_metrics, run_cli
from tests.support.manual_examples import write_example_files
from tests.support.tiny_encoders import WAV2VEC2_SIZES

PAGE = "docs/guides/write-your-paper.md"
MAX_USER_LINE_COUNT = 40


def save_look_alikes(encoders):
    """Save a tiny model under each hub id of the page. A directory takes precedence over the hub."""
    shutil.copytree(encoders["whisper"], "openai/whisper-tiny")
    shutil.copytree(encoders["roberta"], "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    config = transformers.Wav2Vec2Config(id2label=dict(enumerate(["neu", "hap", "ang", "sad"])), **WAV2VEC2_SIZES)
    transformers.Wav2Vec2ForSequenceClassification(config).save_pretrained("superb/wav2vec2-base-superb-er")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained("superb/wav2vec2-base-superb-er")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_page_ends_in_a_latex_table(encoders):
    save_look_alikes(encoders)
    sources = write_example_files(PAGE)
    Path("gated.yaml").write_text(sources["gated.yaml"] + "number_of_epochs: 2\nnumber_of_folds: 3\n")  # for speed
    page_text = (REPOSITORY_ROOT / PAGE).read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", page_text, re.DOTALL))
    assert "".join([*sources.values(), commands]).count("\n") < MAX_USER_LINE_COUNT
    for command in commands.replace("\\\n", "").splitlines():
        run_cli(*shlex.split(command)[1:])

    table_lines = Path("table.tex").read_text().splitlines()
    for name, directory in (("SUPERB", "theirs"), ("Concatenation", "baseline"), ("Gated fusion", "gated")):
        (row,) = [line for line in table_lines if f"{name} &" in line]
        assert f"{read_metrics(Path(directory))['ua']:.1f}" in row
    document = r"\documentclass{article}\usepackage{array,graphicx}\begin{document}\input{table}\end{document}"
    Path("paper.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)

    variables = {}
    exec(re.search(r"```python\n(import speechbrain_ser.*?)```", page_text, re.DOTALL)[1], variables)
    metrics = variables["result"].metrics
    assert len(variables["errors"]) == round(metrics["segments"] * (1 - metrics["wa"] / 100))
    assert variables["classifier"].labels == ["anger", "neutral", "positive"]
