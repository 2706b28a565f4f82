"""A work queue recovers from a killed worker."""

import subprocess
import sys
from pathlib import Path

from speechbrain_ser.jobs.work_queue import WorkQueue

BLOCKING_WORKER_SCRIPT = """
import sys
from pathlib import Path
from speechbrain_ser.jobs.work_queue import WorkQueue

def process_item(key, directory):
    (directory / "author").write_text("worker")
    if key == "b":
        print(flush=True)
        sys.stdin.read()

WorkQueue(Path("queue"), "abc", process_item).process_all()
"""


def test_killed_worker_loses_only_current_item():
    processed_keys = []
    authors = []
    command = [sys.executable, "-c", BLOCKING_WORKER_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()

        def process_item(key, directory):
            worker.kill()
            processed_keys.append(key)
            (directory / "author").write_text("main")

        queue = WorkQueue(Path("queue"), "abc", process_item)
        for key in "abc":
            with queue.claim_result(key) as directory:
                authors.append((directory / "author").read_text())
    assert authors == ["worker", "main", "main"]
    assert processed_keys == ["c", "b"]
