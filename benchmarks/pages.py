"""Measure the CPU time of user actions in Chromium, on the page of a two-hour call and on an index of 5,000 calls.

python -m benchmarks.pages
"""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
from playwright.sync_api import Page, sync_playwright

from benchmarks.common import check_condition
from speechbrain_ser.analysis.index import INDEX_PAGE_FILE, write_index
from speechbrain_ser.analysis.pages import write_call_page
from speechbrain_ser.analysis.schema import CallAnalysis
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.prediction import Prediction
from speechbrain_ser.tasks import create_task

LABELS = ["anger", "fear", "neutral", "positive"]
DIRICHLET_CONCENTRATIONS = [0.15, 0.15, 1.5, 0.3]  # in the order of LABELS
ALERT_ANGER_PROBABILITY = 0.8
SEGMENT_SECONDS = 2
SEGMENT_INTERVAL_SECONDS = 2.4
SAMPLE_RATE = 8000
LONG_CALL_SECONDS = 7200
INDEXED_CALL_SECONDS = 180
INDEXED_CALL_COUNT = 5000
LOAD_LIMIT_MS = 2000
ACTION_LIMIT_MS = 200
AWAIT_TWO_FRAMES_SCRIPT = "new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))"


def generate_analysis(name: str, duration_seconds: float, rng: np.random.Generator) -> CallAnalysis:
    """Generate the analysis of a call `name` of `duration_seconds`, with speakers and predictions from `rng`."""
    starts = np.arange(0, duration_seconds - SEGMENT_SECONDS, SEGMENT_INTERVAL_SECONDS).round(3).tolist()
    voices = rng.integers(1, 3, len(starts)).tolist()
    probability_rows = rng.dirichlet(DIRICHLET_CONCENTRATIONS, len(starts)).tolist()
    segments = []
    for start, voice, probability_row in zip(starts, voices, probability_rows, strict=True):
        probabilities = dict(zip(LABELS, probability_row, strict=True))
        prediction = Prediction(
            label=max(probabilities, key=probabilities.__getitem__),
            probabilities=probabilities,
            alert=probabilities["anger"] > ALERT_ANGER_PROBABILITY,
        )
        segment = Segment(
            wav=f"{name}.flac",
            start=start,
            stop=start + SEGMENT_SECONDS,
            channel=0,
            voice=voice,
            role="agent" if voice == 1 else "caller",
            role_guessed=True,
            text="about as many words as two seconds hold",
            prediction=prediction,
        )
        segments.append(segment)
    task = create_task(labels=LABELS, targets=[])
    return CallAnalysis(name, duration_seconds, task, segments, is_model_synthetic=True)


@contextmanager
def measure_cpu_time(page: Page, description: str, limit_ms: int = ACTION_LIMIT_MS) -> Iterator[None]:
    """Measure the CPU time of a page's main thread during a block. It causes stalls, and varies little with load.

    Arguments
    ---------
    page : Page
        The page that the block acts on.
    description : str
        The name of the action, printed with the time.
    limit_ms : int
        The benchmark fails unless the time is below this limit.
    """
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    yield
    page.evaluate(AWAIT_TWO_FRAMES_SCRIPT)
    metrics = {metric["name"]: metric["value"] for metric in session.send("Performance.getMetrics")["metrics"]}
    session.detach()
    cpu_time_ms = 1000 * metrics["TaskDuration"]
    check_condition(cpu_time_ms < limit_ms, f"{description}: {cpu_time_ms:.0f} ms (limit: {limit_ms} ms)")


def measure_call_page(page: Page, html_path: Path, segment_count: int) -> None:
    """Load the call at `html_path`, which has `segment_count` segments, in `page`, and measure playback and keys."""
    with measure_cpu_time(page, f"Loading a call of {segment_count:,} segments", LOAD_LIMIT_MS):
        page.goto(html_path.as_uri())
    page.focus("#to-peak")
    with measure_cpu_time(page, "Playing the highest-scoring segment"):
        page.keyboard.press("Enter")
    with measure_cpu_time(page, "Playback for 5 s", 5 * ACTION_LIMIT_MS):
        page.wait_for_timeout(5000)
    check_condition(page.evaluate("!player.paused && isInView(current)"), "The transcript scrolls with playback")
    with measure_cpu_time(page, "Jumping to the last segment"):
        page.keyboard.press("End")


def measure_index_page(page: Page, html_path: Path, call_count: int) -> None:
    """Load the index at `html_path`, which lists `call_count` calls, in `page`, and measure paging and filtering."""
    with measure_cpu_time(page, f"Loading an index of {call_count:,} calls", LOAD_LIMIT_MS):
        page.goto(html_path.as_uri())
    page.focus("[data-step='1']")
    with measure_cpu_time(page, "Showing the next page"):
        page.keyboard.press("Enter")
    page.focus("input")
    with measure_cpu_time(page, "Typing one character in the name filter"):
        page.keyboard.press("7")


def run_benchmark(output_directory: Path) -> None:
    """Write both pages to `output_directory`, and measure them."""
    rng = np.random.default_rng(0)
    long_call = generate_analysis("long", LONG_CALL_SECONDS, rng)
    analyses = [generate_analysis(f"call_{index}", INDEXED_CALL_SECONDS, rng) for index in range(INDEXED_CALL_COUNT)]
    soundfile.write(output_directory / "long.flac", np.zeros(LONG_CALL_SECONDS * SAMPLE_RATE, np.int16), SAMPLE_RATE)
    start_time = time.process_time()
    write_call_page(output_directory / "long.html", long_call, "long.flac")
    write_index(output_directory, analyses, failures={}, ranking=[], channels=None)
    print(f"Writing both pages: {time.process_time() - start_time:.1f} s")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        # Open a file: URL first, so that the next page loads in the renderer process that is being measured.
        page.goto(output_directory.as_uri())
        measure_call_page(page, output_directory / "long.html", len(long_call.segments))
        measure_index_page(page, output_directory / INDEX_PAGE_FILE, len(analyses))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(Path(temporary_directory))
