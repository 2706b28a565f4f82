"""Load the jobs that submitit pickled, so that a test can run them in its own process."""

import pickle
from pathlib import Path


def load_submitted_jobs(log_directory):
    """Return the callables that were submitted with `log_directory`, in the order of their job IDs."""
    paths = sorted(Path(log_directory).glob("*_submitted.pkl"))
    return [pickle.loads(path.read_bytes()).function for path in paths]
