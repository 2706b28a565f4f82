"""Time reading clips with libsndfile against FFmpeg, which decodes the other audio formats."""

import argparse
import io
import tempfile
from functools import partial
from pathlib import Path

import soundfile

from benchmarks.common import print_comparison_header, print_comparison_row, sample_emodb_segments, time_interleaved
from speechbrain_ser.audio.decoding import decode_blocks
from speechbrain_ser.audio.recording import SAMPLE_RATE, read_audio
from speechbrain_ser.audio.segment import Segment

CLIP_COUNT = 100
REPEAT_COUNT = 3
WRITE_OPTIONS_BY_EXTENSION = {"wav": {}, "flac": {}, "opus": {"format": "OGG", "subtype": "OPUS"}}


def read_with_ffmpeg(paths: list[Path]) -> None:
    """Decode each of `paths` with FFmpeg, and discard the samples."""
    for path in paths:
        list(decode_blocks(io.BytesIO(path.read_bytes()), "clip"))


def read_with_libsndfile(paths: list[Path]) -> None:
    """Decode each of `paths` with `read_audio`, which uses libsndfile for these formats, and discard the samples."""
    for path in paths:
        read_audio(Segment(str(path)))


def main() -> None:
    """Print one comparison row for each audio format."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emodb", type=Path, required=True, help="the EmoDB directory")
    options = parser.parse_args()

    segments = sample_emodb_segments(options.emodb, CLIP_COUNT)
    clips = [read_audio(Segment(wav)) for wav in segments["wav"]]
    print_comparison_header()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for extension, write_options in WRITE_OPTIONS_BY_EXTENSION.items():
            paths = [Path(temporary_directory, f"{index}.{extension}") for index in range(len(clips))]
            for path, clip in zip(paths, clips, strict=True):
                soundfile.write(path, clip, SAMPLE_RATE, **write_options)
            readers = {"ffmpeg": partial(read_with_ffmpeg, paths), "libsndfile": partial(read_with_libsndfile, paths)}
            timings = time_interleaved(readers, REPEAT_COUNT)
            workload = f"Reading {len(paths)} {extension.upper()} clips"
            print_comparison_row(workload, "FFmpeg", timings["ffmpeg"].seconds, timings["libsndfile"].seconds)


if __name__ == "__main__":
    main()
