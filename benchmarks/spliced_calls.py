"""Check that EmoDB as a custom table, and spliced into calls, trains and is analyzed like the original clips."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from benchmarks.common import EMODB_RECIPE, check_condition, load_emodb_segments, run_cli
from speechbrain_ser.audio.recording import SAMPLE_RATE, read_audio, resample_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.config.run_directory import Run

CUSTOM_RECIPE = "recipes/custom/speech/recommended.yaml"
PAUSE_SECONDS = 1.0
MAX_UA_DIFFERENCE = 3
MIN_TIMELINE_AGREEMENT = 0.9
CONVERTED_SAMPLE_RATE = 48_000
CLIP_STRIDE = 5


def write_spliced_call(channel_clips: list[pd.DataFrame], output_path: Path) -> pd.DataFrame:
    """Write one channel for each table in `channel_clips` to `output_path`, and return the rows with their times."""
    pause = np.zeros(round(PAUSE_SECONDS * SAMPLE_RATE), np.float32)
    tracks = []
    rows = []
    for channel, clips in enumerate(channel_clips):
        blocks = []
        stop_frame = 0
        for row in clips.to_dict("records"):
            samples = read_audio(Segment(row["wav"]))
            blocks += [pause, samples]
            start_frame = stop_frame + len(pause)
            stop_frame = start_frame + len(samples)
            rows.append(
                row | {"channel": channel, "start": start_frame / SAMPLE_RATE, "stop": stop_frame / SAMPLE_RATE}
            )
        tracks.append(np.concatenate([*blocks, pause]))
    frame_count = max(map(len, tracks))
    padded_tracks = [np.pad(track, (0, frame_count - len(track))) for track in tracks]
    soundfile.write(output_path, np.stack(padded_tracks, axis=1), SAMPLE_RATE)
    return pd.DataFrame(rows).assign(wav=output_path.name).drop(columns="duration")


def split_by_speaker(clips: pd.DataFrame) -> list[pd.DataFrame]:
    """Return one table for each speaker in `clips`."""
    return [speaker_clips for _, speaker_clips in clips.groupby("speaker")]


def select_test_clips(clips: pd.DataFrame, run_directory: Path) -> pd.DataFrame:
    """Return the `clips` in the test set of fold 1 of `run_directory`, with their `predicted` label."""
    predictions = pd.read_csv(run_directory / "fold_1/predictions.csv")
    return clips.merge(predictions[["ID", "predicted"]])


def check_training(clips: pd.DataFrame, run_directory: Path, output_directory: Path) -> None:
    """Train in `output_directory` on `clips` as files and as calls, and compare each UA with `run_directory`."""
    clips.drop(columns=["ID", "duration"]).to_csv(output_directory / "clips.csv", index=False)
    speaker_clips = split_by_speaker(clips)
    call_tables = [
        write_spliced_call(speaker_clips[index : index + 2], output_directory / f"call_{index}.wav")
        for index in range(0, len(speaker_clips), 2)
    ]
    pd.concat(call_tables).drop(columns="ID").to_excel(output_directory / "calls.xlsx", index=False)
    expected_ua = Run(run_directory).read_metrics()["ua"]
    for table_name in ("clips.csv", "calls.xlsx"):
        run = Run(output_directory / f"run_{table_name}")
        run_cli("train", CUSTOM_RECIPE, table=output_directory / table_name, output_folder=run.directory)
        actual_ua = run.read_metrics()["ua"]
        check_condition(
            abs(actual_ua - expected_ua) <= MAX_UA_DIFFERENCE,
            f"{table_name}: UA {actual_ua:.1f}, within {MAX_UA_DIFFERENCE} of the EmoDB recipe's {expected_ua:.1f}.",
        )


def check_timeline(clips: pd.DataFrame, run_directory: Path, output_directory: Path) -> None:
    """Analyze test `clips` as one call in `output_directory`, and compare with the predictions in `run_directory`."""
    call_path = output_directory / "test_call.wav"
    reference = write_spliced_call(split_by_speaker(select_test_clips(clips, run_directory)), call_path)
    run_cli("analyze", run_directory / "fold_1/model", call_path, output_folder=output_directory / "timeline")
    turns = pd.read_csv(output_directory / "timeline/test_call.csv")
    pairs = reference.merge(turns, on="channel", suffixes=("_clip", "_turn"))
    overlap_starts = pairs[["start_clip", "start_turn"]].max(axis=1)
    overlap_stops = pairs[["stop_clip", "stop_turn"]].min(axis=1)
    overlap_seconds = (overlap_stops - overlap_starts).clip(lower=0)
    matching_seconds = overlap_seconds[pairs["predicted_clip"] == pairs["predicted_turn"]].sum()
    agreement = matching_seconds / (reference["stop"] - reference["start"]).sum()
    check_condition(
        agreement >= MIN_TIMELINE_AGREEMENT,
        f"The timeline matches the per-clip predictions for {agreement:.1%} of the clips' duration.",
    )


def check_formats(clips: pd.DataFrame, run_directory: Path, output_directory: Path) -> None:
    """Convert test `clips` to FLAC in `output_directory`, and check that `run_directory` predicts the same labels."""
    from speechbrain_ser import EmotionClassifier

    classifier = EmotionClassifier(run_directory / "fold_1/model")
    converted_path = output_directory / "converted.flac"
    label_matches = []
    for wav in select_test_clips(clips, run_directory)["wav"][::CLIP_STRIDE]:
        samples = 0.9 * resample_audio(read_audio(Segment(wav)), SAMPLE_RATE, CONVERTED_SAMPLE_RATE)
        soundfile.write(converted_path, np.stack([samples, samples], axis=1), CONVERTED_SAMPLE_RATE)
        expected_label = classifier.classify_file(wav).label
        label_matches.append(classifier.classify_file(converted_path).label == expected_label)
    check_condition(all(label_matches), f"{len(label_matches)} clips keep their label as 48 kHz stereo FLAC.")


def main() -> None:
    """Run the three checks in a temporary directory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emodb", type=Path, required=True, help="the directory of EmoDB")
    parser.add_argument("--run", type=Path, required=True, help=f"the output directory of a run of {EMODB_RECIPE}")
    options = parser.parse_args()
    clips = load_emodb_segments(options.emodb)
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory)
        check_training(clips, options.run, output_directory)
        check_formats(clips, options.run, output_directory)
        check_timeline(clips, options.run, output_directory)


if __name__ == "__main__":
    main()
