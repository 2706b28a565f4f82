"""Split HarperValleyBank by speaker into stereo calls for training, for the alert threshold and for testing.

Usage: python recipes/starter/harper_valley.py RELEASE_DATA_DIRECTORY OUTPUT_DIRECTORY
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from speechbrain_ser.storage.tables import write_csv

SAMPLE_RATE = 8000
ROLES = ("caller", "agent")  # in channel order
# A call belongs to a split only if both of its speakers do. The other calls are not read.
SPEAKERS_BY_SPLIT = {
    "train": {3, 9, 17, 22, 33, 34, 37, 44, 46, 57, 58, 60},
    "threshold": {2, 5, 7, 8, 11, 13, 16, 18, 20, 21, 23, 24, 25, 26, 28, 30, 32, 36, 43, 49, 50, 52, 54},
    "test": {0, 1, 4, 6, 10, 12, 15, 31, 38, 41, 42, 45, 47, 48, 51, 53, 55, 56},
}


def select_calls(release_directory: Path, split: str) -> pd.DataFrame:
    """Return the calls of `split`, indexed by call ID, with the speaker ID of each of ROLES."""
    speakers_by_call = {}
    for path in sorted(release_directory.glob("metadata/*.json")):
        metadata = json.loads(path.read_text())
        speakers_by_call[path.stem] = [metadata[role]["speaker_id"] for role in ROLES]
    calls = pd.DataFrame.from_dict(speakers_by_call, orient="index", columns=list(ROLES))
    calls = calls[calls.isin(SPEAKERS_BY_SPLIT[split]).all(axis="columns")]
    # Every call follows one of a few scripts, so a second call of the same two speakers adds little to training.
    return calls.drop_duplicates(keep="last") if split == "train" else calls


def write_stereo_call(release_directory: Path, call_id: str, output_path: Path) -> pd.DataFrame:
    """Write the two sides of `call_id` to `output_path`, and return the channel, times and text of its segments."""
    turns = pd.read_json(release_directory / "transcript" / f"{call_id}.json")
    # `start_ms` is a time in the side's own file, and `offset_ms` the same time in the call.
    delays_ms = (turns["offset_ms"] - turns["start_ms"]).groupby(turns["speaker_role"]).first().clip(lower=0)
    sides = []
    for role in ROLES:
        samples, _ = soundfile.read(release_directory / "audio" / role / f"{call_id}.wav")
        sides.append(np.pad(samples, (delays_ms.get(role, 0) * SAMPLE_RATE // 1000, 0)))
    sample_count = max(map(len, sides))
    channels = [np.pad(side, (0, sample_count - len(side))) for side in sides]
    soundfile.write(output_path, np.column_stack(channels), SAMPLE_RATE, "ULAW")

    start_times_ms = turns["start_ms"] + turns["speaker_role"].map(delays_ms)
    return pd.DataFrame(
        {
            "wav": output_path.name,
            "channel": turns["speaker_role"].map(ROLES.index),
            "start": start_times_ms / 1000,
            "stop": ((start_times_ms + turns["duration_ms"]) / 1000).clip(upper=sample_count / SAMPLE_RATE),
            "text": turns["human_transcript"],
        }
    )


def write_split(release_directory: Path, split: str, output_directory: Path) -> int:
    """Write the calls of `split` and their segments.csv to `output_directory`, and return the number of calls."""
    output_directory.mkdir(parents=True, exist_ok=True)
    tables = []
    for call_id, speakers in select_calls(release_directory, split).iterrows():
        segments = write_stereo_call(release_directory, str(call_id), output_directory / f"{call_id}.wav")
        segments["speaker"] = speakers.to_numpy()[segments["channel"]]
        tables.append(segments)
    write_csv(pd.concat(tables), output_directory / "segments.csv")
    return len(tables)


def main() -> None:
    """Write one subdirectory for each split."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release_directory", type=Path, help="the directory with audio/, metadata/ and transcript/")
    parser.add_argument("output_directory", type=Path, help="the parent directory of the splits")
    options = parser.parse_args()
    if not (options.release_directory / "metadata").is_dir():
        parser.error(f"{options.release_directory} has no metadata/ directory.")
    for split in SPEAKERS_BY_SPLIT:
        call_count = write_split(options.release_directory, split, options.output_directory / split)
        print(f"Wrote {call_count} calls to {options.output_directory / split}.")


if __name__ == "__main__":
    main()
