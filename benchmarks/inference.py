"""Time `predict` and `analyze` against whisper-small's encoder in ONNX Runtime and OpenVINO, including audio decoding.

No timing includes loading a model or writing the results. `benchmarks.start` times whole processes.
"""

import argparse
import itertools
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import soxr
import torch
from matplotlib.figure import Figure
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import (
    PACKAGE_NAME,
    load_emodb_segments,
    print_comparison_header,
    print_comparison_row,
    sample_emodb_segments,
    time_interleaved,
)
from benchmarks.encoder_peers import MODEL_LOADERS, BaselineEncoder, EncoderConverter
from speechbrain_ser.analysis.pipeline import CallPipeline
from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.recording import SAMPLE_RATE, Recording
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.data.schema import ERROR_COLUMN
from speechbrain_ser.inference.batch import classify_segments
from speechbrain_ser.inference.classifier import EmotionClassifier, load_classifier
from speechbrain_ser.inference.options import ClassifierOptions
from speechbrain_ser.vad.options import VadOptions
from speechbrain_ser.vad.silero import load_silero

CALIBRATION_CLIP_COUNT = 16
WARMUP_COUNT = 2  # each thread of a baseline compiles kernels for each new input length
BASELINE_TITLES = {
    "onnx_dynamic": "ONNX Runtime",
    "openvino_static": "OpenVINO",
    "openvino_dynamic": "OpenVINO, dynamic",
}
PLOT_MARKERS = "sD^ov*P"


def read_channels(path: str | Path) -> list[Samples]:
    """Return each channel of the audio file at `path` as a 16 kHz waveform."""
    samples, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
    channels = samples.T.copy()
    if sample_rate == SAMPLE_RATE:
        return list(channels)
    return [soxr.resample(channel, sample_rate, SAMPLE_RATE) for channel in channels]


def embed_files(baseline: BaselineEncoder, wav_paths: pd.Series) -> np.ndarray:
    """Return the embeddings of `wav_paths` from `baseline`. A head would add 0.1% of the time, and is omitted."""

    def embed_file(wav_path: str) -> np.ndarray:
        return baseline.compute_embedding(read_channels(wav_path)[0])

    return np.stack(list(baseline.executor.map(embed_file, wav_paths)))


def embed_calls(baseline: BaselineEncoder, call_paths: list[Path], max_turn_seconds: float) -> float:
    """Segment calls with silero-vad's fastest API and this package's `VadOptions`, and embed each segment.

    Arguments
    ---------
    baseline : BaselineEncoder
        The encoder.
    call_paths : list[Path]
        The audio files.
    max_turn_seconds : float
        The duration above which a segment is split.

    Returns
    -------
    float
        The total duration of the segments, in seconds.
    """
    vad_model = load_silero()
    import silero_vad  # after `load_silero`, which restores the thread count that the first import changes

    vad_options = VadOptions()
    detect_speech = partial(
        silero_vad.get_speech_timestamps_sequence,
        model=vad_model,
        min_silence_duration_ms=vad_options.min_silence_duration_ms,
        min_speech_duration_ms=vad_options.min_speech_duration_ms,
        speech_pad_ms=vad_options.speech_pad_ms,
        max_speech_duration_s=max_turn_seconds,
    )

    def extract_speech_clips(call_path: Path) -> list[Samples]:
        call_clips = []
        for channel in read_channels(call_path):
            call_clips += [channel[interval["start"] : interval["end"]] for interval in detect_speech(channel)]
        return call_clips

    clips = list(itertools.chain.from_iterable(baseline.executor.map(extract_speech_clips, call_paths)))
    list(baseline.executor.map(baseline.compute_embedding, clips))
    return sum(len(clip) for clip in clips) / SAMPLE_RATE


def analyze_calls(classifier: EmotionClassifier, call_paths: list[Path]) -> float:
    """Run `CallPipeline` with `classifier` on `call_paths`, and return the segments' total duration in seconds."""
    pipeline = CallPipeline(classifier)
    speech_seconds = 0.0
    for call_path in call_paths:
        segments = pipeline.run(Recording(str(call_path)).decode_all())
        speech_seconds += sum(segment.stop - segment.start for segment in segments)
    return speech_seconds


def compute_baseline_ua(
    baseline: BaselineEncoder, embeddings_path: Path, run_directory: Path, emodb_directory: Path
) -> float:
    """Cross-validate a ridge classifier on a baseline's embeddings of EmoDB.

    Arguments
    ---------
    baseline : BaselineEncoder
        The encoder.
    embeddings_path : Path
        The .npy file that caches the embeddings.
    run_directory : Path
        The run whose speaker folds are used.
    emodb_directory : Path
        The EmoDB corpus.

    Returns
    -------
    float
        The unweighted accuracy (UA), in percent.
    """
    wav_paths = load_emodb_segments(emodb_directory)[["ID", "wav"]]
    segments = pd.read_csv(run_directory / "predictions.csv").merge(wav_paths).sort_values("ID")
    if not embeddings_path.exists():
        np.save(embeddings_path, embed_files(baseline, segments["wav"]))
    head = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(2, 6, 9), class_weight="balanced"))
    labels = segments["label"].to_numpy(str)
    predictions = cross_val_predict(head, np.load(embeddings_path), labels, cv=PredefinedSplit(segments["fold"]))
    return 100 * balanced_accuracy_score(labels, predictions)


def plot_speed_and_ua(
    points: dict[str, tuple[float, float]], filled_titles: Collection[str], output_path: Path
) -> None:
    """Save a scatter plot of accuracy against throughput.

    Arguments
    ---------
    points : dict[str, tuple[float, float]]
        The seconds of audio per second and the UA of each implementation, by title.
    filled_titles : Collection[str]
        The titles that get a filled marker.
    output_path : Path
        The image file.
    """
    figure = Figure((6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for (title, point), marker in zip(points.items(), itertools.cycle(PLOT_MARKERS)):
        axes.plot(*point, marker, markersize=9, fillstyle="full" if title in filled_titles else "none", label=title)
    axes.set(xlabel="Seconds of audio per second", ylabel="UA on EmoDB", xlim=(0, None))
    axes.legend(loc="lower left")
    axes.margins(y=0.15)
    axes.grid(alpha=0.3)
    figure.savefig(output_path, dpi=110)


def benchmark_predict(
    options: argparse.Namespace, baselines: dict[str, BaselineEncoder], classifiers: dict[str, EmotionClassifier]
) -> None:
    """Compare `classifiers` and `baselines` on EmoDB clips, and save the plot if `options.plot` is set."""
    segments = sample_emodb_segments(options.emodb, options.clips).assign(**{ERROR_COLUMN: ""})
    workloads: dict[str, Callable[[], object]] = {}
    for name, baseline in baselines.items():
        workloads[name] = partial(embed_files, baseline, segments["wav"])
    for name, classifier in classifiers.items():
        workloads[name] = partial(classify_segments, classifier, segments)
    time_interleaved(workloads, WARMUP_COUNT)
    timings = time_interleaved(workloads, options.repeats)

    ua_scores = {}
    for name, model_directory in get_model_directories(options).items():
        ua_scores[name] = Run(model_directory.parent).read_metrics()["ua"]
    if options.plot:
        cpu_capability = torch.backends.cpu.get_cpu_capability()
        for name, baseline in baselines.items():
            embeddings_path = options.scratch / f"{name}_{options.layers}_{cpu_capability}.npy"
            ua_scores[name] = compute_baseline_ua(baseline, embeddings_path, options.model.parent, options.emodb)

    audio_seconds = segments["duration"].sum()
    workload = f"`predict`, {len(segments)} clips, {audio_seconds:.0f} s"
    for name, timing in timings.items():
        if name == PACKAGE_NAME:
            continue
        agreement = ""
        if name in ua_scores:
            agreement = f"UA {ua_scores[name]:.1f} baseline, {ua_scores[PACKAGE_NAME]:.1f} {PACKAGE_NAME}"
        print_comparison_row(workload, name, timing.seconds, timings[PACKAGE_NAME].seconds, agreement)

    if options.plot:
        titles = {name: BASELINE_TITLES.get(name, name) for name in timings}
        titles[PACKAGE_NAME] = options.model.parent.name
        points = {titles[name]: (audio_seconds / timing.seconds, ua_scores[name]) for name, timing in timings.items()}
        plot_speed_and_ua(points, {titles[name] for name in classifiers}, options.plot)


def benchmark_analyze(
    options: argparse.Namespace, baselines: dict[str, BaselineEncoder], classifier: EmotionClassifier
) -> None:
    """Compare `classifier` with `baselines` on the calls in `options.calls`."""
    call_paths = sorted(options.calls.glob("*.wav"))[: options.call_count]
    workloads = {}
    for name, baseline in baselines.items():
        workloads[name] = partial(embed_calls, baseline, call_paths, classifier.max_turn_seconds)
    workloads[PACKAGE_NAME] = partial(analyze_calls, classifier, call_paths)
    time_interleaved(workloads, WARMUP_COUNT)
    timings = time_interleaved(workloads, options.repeats)

    audio_seconds = sum(soundfile.info(call_path).duration for call_path in call_paths)
    workload = f"`analyze`, {len(call_paths)} calls, {audio_seconds:.0f} s"
    package_timing = timings.pop(PACKAGE_NAME)
    for name, timing in timings.items():
        agreement = f"speech {timing.result:.0f} s baseline, {package_timing.result:.0f} s {PACKAGE_NAME}"
        print_comparison_row(workload, f"silero-vad and {name}", timing.seconds, package_timing.seconds, agreement)


def get_model_directories(options: argparse.Namespace) -> dict[str, Path]:
    """Return `options.model` under `PACKAGE_NAME`, and each of `options.others` under the name of its run."""
    other_directories = {model_directory.parent.name: model_directory for model_directory in options.others}
    return {PACKAGE_NAME: options.model} | other_directories


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="RUN/model of a frozen whisper-small run on EmoDB")
    parser.add_argument(
        "--others", type=Path, nargs="+", default=[], help="additional models, labelled with their run's name"
    )
    parser.add_argument("--emodb", type=Path, required=True, help="the EmoDB directory")
    parser.add_argument("--calls", type=Path, help="a directory of stereo WAV files, for `analyze`")
    parser.add_argument(
        "--scratch", type=Path, required=True, help="the cache directory for the baselines' models and embeddings"
    )
    parser.add_argument(
        "--peers", nargs="+", choices=MODEL_LOADERS, default=["onnx_dynamic", "openvino_static"], help="the baselines"
    )
    parser.add_argument("--layers", type=int, default=12, help="the number of encoder layers that the baselines run")
    parser.add_argument(
        "--plot", type=Path, help="evaluate the baselines on the run's folds, and plot UA against speed in this file"
    )
    parser.add_argument("--precision", default="auto", help="the precision of --model and --others")
    parser.add_argument("--clips", type=int, default=64, help="the number of clips for `predict`")
    parser.add_argument("--call_count", type=int, default=4, help="the number of calls for `analyze`")
    parser.add_argument("--repeats", type=int, default=3, help="the number of timed runs; the median is printed")
    return parser.parse_args()


def main() -> None:
    """Load all models, and print the comparison rows of `predict` and `analyze`."""
    options = parse_arguments()
    calibration_segments = sample_emodb_segments(options.emodb, CALIBRATION_CLIP_COUNT)
    calibration_clips = [read_channels(wav_path)[0] for wav_path in calibration_segments["wav"]]
    converter = EncoderConverter(options.scratch, calibration_clips, options.layers)
    baselines = {name: BaselineEncoder(name, converter, torch.get_num_threads()) for name in options.peers}
    classifiers = {
        name: load_classifier(ClassifierOptions(model_directory, device="cpu", precision=options.precision))
        for name, model_directory in get_model_directories(options).items()
    }

    print_comparison_header()
    benchmark_predict(options, baselines, classifiers)
    if options.calls:
        benchmark_analyze(options, baselines, classifiers[PACKAGE_NAME])


if __name__ == "__main__":
    main()
