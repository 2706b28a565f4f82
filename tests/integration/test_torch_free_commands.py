"""Preparation, comparison and the validation of a recipe do not import torch."""

import subprocess
import sys

from tests.support.common import PAPER_RECIPE

SCRIPT = """
import sys
from speechbrain_ser.cli import main

_, recipe, run_directory = sys.argv
assert main(["prepare", recipe]) == 0
assert main(["train", recipe, "--sed", "1"]) == 1
assert main(["compare", run_directory, run_directory]) == 0
assert "torch" not in sys.modules
"""


def test_commands_do_not_import_torch(speech_run):
    process = subprocess.run([sys.executable, "-c", SCRIPT, PAPER_RECIPE, speech_run], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "Did you mean 'seed'" in process.stderr
