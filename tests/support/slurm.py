"""A fake `sbatch` that records the submitted scripts."""

import os

import pytest

FAKE_SBATCH = """#!/bin/sh
job_id=$((100 + $(ls submitted | wc -l)))
cp "$1" submitted/$job_id
echo "Submitted batch job $job_id"
"""


@pytest.fixture
def read_submitted_scripts(tmp_path, monkeypatch):
    """Put a fake `sbatch` on PATH, and return a function that reads its scripts. Job IDs start at 100."""
    script_directory = tmp_path / "submitted"
    script_directory.mkdir()
    for name in ("sbatch", "srun"):
        executable = tmp_path / name
        executable.write_text(FAKE_SBATCH)
        executable.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def read_scripts():
        return [path.read_text() for path in sorted(script_directory.iterdir())]

    return read_scripts
