"""Evaluate diarization on real calls (mono mixes, single channels, added crosstalk) and on spliced corpus clips."""

import argparse
import itertools
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import soundfile
from scipy.optimize import linear_sum_assignment

from benchmarks.common import time_interleaved
from speechbrain_ser import EmotionClassifier
from speechbrain_ser.analysis.call_options import CallOptions
from speechbrain_ser.analysis.pipeline import CallPipeline, diarize_call
from speechbrain_ser.audio.recording import SAMPLE_RATE, Recording, read_audio, resample_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.diarization.speaker_linking import compute_speaker_embeddings

CALL_SAMPLE_RATE = 8000
MAX_TURN_SECONDS = 15
REPEAT_COUNT = 3
AGENT_CHANNEL = 1
FRAMES_PER_SECOND = 100
ACTIVITY_SHAPE = (12, 100_000)  # the maximum numbers of speakers and of frames
CROSSTALK_CONDITIONS = ((-12, 0), (-20, 0), (-20, 0.25), (-35, 0.1))  # the gain in dB and the delay in seconds
MIN_CLIPS_PER_SPEAKER = 12
MAX_CORPUS_SPEAKER_COUNT = 24
RAVDESS_CALM_CODE = "02"
RAVDESS_ANGRY_CODE = "05"


class AnnotatedCall(NamedTuple):
    """The `samples` of a call, and its `reference` turns: start, stop and channel, which identifies the speaker."""

    samples: np.ndarray
    reference: pd.DataFrame


def diarize_samples(samples: np.ndarray, speaker_count: int | None = None) -> pd.DataFrame:
    """Diarize `samples` into a table of turns. A `speaker_count` of None is estimated."""
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        soundfile.write(file.name, samples, CALL_SAMPLE_RATE, "FLOAT")
        segments = diarize_call(Recording(file.name), CallOptions(speaker_count=speaker_count), MAX_TURN_SECONDS)
    rows = [(segment.role, segment.voice, segment.channel, segment.start, segment.stop) for segment in segments]
    return pd.DataFrame(rows, columns=["role", "voice", "channel", "start", "stop"])


def build_activity_matrix(turns: pd.DataFrame, speaker_column: str) -> np.ndarray:
    """Return a mask of ACTIVITY_SHAPE: whether each value of `speaker_column` in `turns` is active in each frame."""
    activity = np.zeros(ACTIVITY_SHAPE, bool)
    for speaker_index, start, stop in turns[[speaker_column, "start", "stop"]].itertuples(index=False):
        activity[speaker_index, round(FRAMES_PER_SECOND * start) : round(FRAMES_PER_SECOND * stop)] = True
    return activity


def count_frames(reference: pd.DataFrame, hypothesis: pd.DataFrame) -> tuple[float, float, float]:
    """Count the non-overlapping speech frames of `reference`: correctly attributed by `hypothesis`, detected, total."""
    reference_activity = build_activity_matrix(reference, "channel")
    single_speaker_activity = reference_activity & (reference_activity.sum(axis=0) == 1)
    confusion = single_speaker_activity.astype(float) @ build_activity_matrix(hypothesis, "voice").T
    optimal_assignment = linear_sum_assignment(-confusion)
    return confusion[optimal_assignment].sum(), confusion.sum(), single_speaker_activity.sum()


def print_accuracy_rows(title: str, calls: Sequence[AnnotatedCall], speaker_count: int) -> None:
    """Print row `title` for `calls` with an estimated speaker count, and for the true `speaker_count` if above 1."""
    requested_counts = [None, speaker_count] if speaker_count > 1 else [None]
    for requested_count in requested_counts:
        frame_counts = np.zeros(3)
        correct_call_count = 0
        for call in calls:
            hypothesis = diarize_samples(call.samples, requested_count)
            frame_counts += count_frames(call.reference, hypothesis)
            if hypothesis["voice"].nunique() == speaker_count:
                correct_call_count += 1
        correct_frames, detected_frames, total_frames = frame_counts
        row_title = f"{title}, --speakers {requested_count}" if requested_count else title
        print(
            f"| {row_title} | {correct_call_count} of {len(calls)} "
            f"| {correct_frames / detected_frames:.1%} | {correct_frames / total_frames:.1%} |",
            flush=True,
        )


def load_calls(calls_directory: Path) -> list[AnnotatedCall]:
    """Load the calls in `calls_directory`, with the rows of its segments.csv that contain words."""
    annotations = pd.read_csv(calls_directory / "segments.csv").dropna()
    text_without_tags = annotations["text"].str.replace(r"\[.*?\]|<.*?>", "", regex=True)
    calls = []
    for wav, reference in annotations[text_without_tags.str.contains(r"\w")].groupby("wav"):
        samples, _ = soundfile.read(calls_directory / wav, dtype="float32")
        calls.append(AnnotatedCall(samples, reference))
    return calls


def add_crosstalk(samples: np.ndarray, gain_db: float, delay_seconds: float) -> np.ndarray:
    """Add each channel of the stereo `samples` to the other, scaled by `gain_db` and delayed by `delay_seconds`."""
    delay_sample_count = int(delay_seconds * CALL_SAMPLE_RATE)
    delayed_samples = np.pad(samples, ((delay_sample_count, 0), (0, 0)))[: len(samples)]
    return samples + 10 ** (gain_db / 20) * delayed_samples[:, ::-1]


def evaluate_crosstalk(calls: Sequence[AnnotatedCall], clean_hypotheses: Sequence[pd.DataFrame]) -> None:
    """Print the speech that crosstalk in `calls` retains and adds, as fractions of that in `clean_hypotheses`."""
    clean_activity = np.array([build_activity_matrix(hypothesis, "channel") for hypothesis in clean_hypotheses])
    for gain_db, delay_seconds in CROSSTALK_CONDITIONS:
        hypotheses = [diarize_samples(add_crosstalk(call.samples, gain_db, delay_seconds)) for call in calls]
        activity = np.array([build_activity_matrix(hypothesis, "channel") for hypothesis in hypotheses])
        retained_fraction = (activity & clean_activity).sum() / clean_activity.sum()
        added_fraction = (activity & ~clean_activity).sum() / clean_activity.sum()
        print(
            f"Crosstalk at {gain_db} dB, {delay_seconds} s delay: "
            f"{retained_fraction:.1%} retained, {added_fraction:.1%} added"
        )


def evaluate_real_calls(calls_directory: Path) -> None:
    """Evaluate diarization, role assignment and crosstalk removal on the stereo calls in `calls_directory`."""
    calls = load_calls(calls_directory)
    mono_calls = [AnnotatedCall(call.samples.mean(axis=1), call.reference) for call in calls]
    print_accuracy_rows("Calls mixed to mono", mono_calls, speaker_count=2)
    single_channel_calls = []
    for call, channel in itertools.product(calls, (0, 1)):
        channel_reference = call.reference[call.reference["channel"] == channel]
        single_channel_calls.append(AnnotatedCall(call.samples[:, channel], channel_reference))
    print_accuracy_rows("Each channel alone", single_channel_calls, speaker_count=1)
    hypotheses = [diarize_samples(call.samples) for call in calls]
    agent_channels = [set(hypothesis.query("role == 'agent'")["channel"]) for hypothesis in hypotheses]
    print("Calls with the correct agent:", agent_channels.count({AGENT_CHANNEL}))
    evaluate_crosstalk(calls, hypotheses)


def analyze_calls(classifier: EmotionClassifier, calls_directory: Path, use_speaker_encoder: bool) -> None:
    """Run `classifier` on the mono calls in `calls_directory`; if `use_speaker_encoder`, diarize and embed speakers."""
    pipeline = CallPipeline(classifier, CallOptions(speaker_count=None if use_speaker_encoder else 1))
    for path in calls_directory.iterdir():
        recording = Recording(str(path)).decode_all()
        segments = pipeline.run(recording)
        if use_speaker_encoder:
            compute_speaker_embeddings(recording, segments)


def measure_overhead(calls_directory: Path, model: str) -> None:
    """Time the analysis by `model` of mono mixes of `calls_directory`, with and without the speaker encoder."""
    classifier = EmotionClassifier(model)
    with tempfile.TemporaryDirectory() as temporary_directory:
        mono_directory = Path(temporary_directory)
        for index, call in enumerate(load_calls(calls_directory)):
            soundfile.write(mono_directory / f"{index}.wav", call.samples.mean(axis=1), CALL_SAMPLE_RATE)
        workloads = {
            "baseline": partial(analyze_calls, classifier, mono_directory, use_speaker_encoder=False),
            "diarization": partial(analyze_calls, classifier, mono_directory, use_speaker_encoder=True),
        }
        timings = time_interleaved(workloads, REPEAT_COUNT)
    baseline_seconds = timings["baseline"].seconds
    diarization_seconds = timings["diarization"].seconds
    print(
        f"With diarization and speaker embeddings: {diarization_seconds:.1f} s against {baseline_seconds:.1f} s, "
        f"{diarization_seconds / baseline_seconds:.2f}x"
    )


def splice_call(speaker_clips: Sequence[list[Path]], turn_count: int, rng: np.random.Generator) -> AnnotatedCall:
    """Concatenate clips into a mono call in which the speakers alternate.

    Arguments
    ---------
    speaker_clips : Sequence[list[Path]]
        The clips of each speaker.
    turn_count : int
        The number of turns of each speaker. A speaker with fewer clips repeats them.
    rng : np.random.Generator
        Samples the clips, and thus the emotions, and the durations of the pauses.

    Returns
    -------
    AnnotatedCall
        The call, with the index of each turn's speaker in the `channel` column.
    """
    permutations = [rng.permutation(len(paths)) for paths in speaker_clips]
    blocks: list[np.ndarray] = []
    rows = []
    for turn_index in range(turn_count):
        for speaker_index, paths in enumerate(speaker_clips):
            path = paths[permutations[speaker_index][turn_index % len(paths)]]
            samples = resample_audio(read_audio(Segment(str(path), channel=0)), SAMPLE_RATE, CALL_SAMPLE_RATE)
            start = sum(map(len, blocks)) / CALL_SAMPLE_RATE
            rows.append((speaker_index, start, start + len(samples) / CALL_SAMPLE_RATE))
            pause = np.zeros(round(rng.uniform(0.3, 1.2) * CALL_SAMPLE_RATE), np.float32)
            blocks += [samples, pause]
    return AnnotatedCall(np.concatenate(blocks), pd.DataFrame(rows, columns=["channel", "start", "stop"]))


def splice_escalating_call(clip_paths: list[Path], rng: np.random.Generator) -> AnnotatedCall:
    """Concatenate calm clips and then angry clips, sampled with `rng` from one RAVDESS actor's `clip_paths`."""
    calm_paths = [path for path in clip_paths if path.name[6:8] == RAVDESS_CALM_CODE]
    angry_paths = [path for path in clip_paths if path.name[6:8] == RAVDESS_ANGRY_CODE]
    calm_call = splice_call([calm_paths], turn_count=6, rng=rng)
    angry_call = splice_call([angry_paths], turn_count=6, rng=rng)
    angry_call.reference[["start", "stop"]] += len(calm_call.samples) / CALL_SAMPLE_RATE
    return AnnotatedCall(
        np.concatenate([calm_call.samples, angry_call.samples]), pd.concat([calm_call.reference, angry_call.reference])
    )


def list_speaker_clips(corpus_directory: Path) -> list[list[Path]]:
    """Group the clips in `corpus_directory` by speaker. In RAVDESS and ASED, a file stem ends in "-<speaker>"."""
    paths_by_speaker: dict[str, list[Path]] = {}
    for path in sorted(corpus_directory.rglob("*")):
        if path.suffix in (".wav", ".flac"):
            speaker = path.stem.rpartition("-")[2]
            paths_by_speaker.setdefault(speaker, []).append(path)
    speaker_clips = [paths for _, paths in sorted(paths_by_speaker.items()) if len(paths) >= MIN_CLIPS_PER_SPEAKER]
    return speaker_clips[:MAX_CORPUS_SPEAKER_COUNT]


def evaluate_spliced_calls(corpus_name: str, corpus_directory: Path) -> None:
    """Evaluate diarization on calls spliced from the corpus `corpus_name` in `corpus_directory`."""
    rng = np.random.default_rng(0)
    speaker_clips = list_speaker_clips(corpus_directory)
    monologues = [splice_call([paths], turn_count=12, rng=rng) for paths in speaker_clips]
    print_accuracy_rows(f"{corpus_name}, one speaker", monologues, speaker_count=1)
    speaker_pairs = [rng.choice(len(speaker_clips), 2, replace=False) for _ in speaker_clips]
    dialogues = []
    for speaker_pair in speaker_pairs:
        pair_clips = [speaker_clips[speaker_index] for speaker_index in speaker_pair]
        dialogues.append(splice_call(pair_clips, turn_count=10, rng=rng))
    print_accuracy_rows(f"{corpus_name}, two speakers", dialogues, speaker_count=2)
    if corpus_name == "RAVDESS":
        escalating_calls = [splice_escalating_call(paths, rng) for paths in speaker_clips]
        print_accuracy_rows(f"{corpus_name}, one speaker, calm and then angry", escalating_calls, speaker_count=1)


def main() -> None:
    """Print the diarization accuracy on each dataset, or with --model the time overhead."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=Path, help="a directory with 8 kHz stereo calls and segments.csv")
    parser.add_argument("--ravdess", type=Path, help="the directory of RAVDESS")
    parser.add_argument("--ased", type=Path, help="the directory of ASED")
    parser.add_argument("--model", help="only measure the time overhead on --calls, with this model")
    options = parser.parse_args()
    if options.model:
        measure_overhead(options.calls, options.model)
        return
    print("| Audio | Correct speaker count | Correct speaker, of detected speech | Of all speech |\n|---|---|---|---|")
    if options.calls:
        evaluate_real_calls(options.calls)
    if options.ravdess:
        evaluate_spliced_calls("RAVDESS", options.ravdess)
    if options.ased:
        evaluate_spliced_calls("ASED", options.ased)


if __name__ == "__main__":
    main()
