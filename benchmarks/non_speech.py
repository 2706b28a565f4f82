"""Count the ASR hallucinations on real line noise, and the empty transcripts on real speech."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from speechbrain_ser.asr.transcriber import Transcriber
from speechbrain_ser.audio.recording import Recording
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.data.segments import build_segments
from speechbrain_ser.text import compute_word_error_rate, split_words

MARGIN_SECONDS = 0.4  # excluded at both ends of a pause
MAX_SEGMENT_SECONDS = 3.6
MIN_SEGMENT_SECONDS = 0.7


def iterate_pause_segments(annotations: pd.DataFrame) -> Iterator[Segment]:
    """Yield segments from the intervals of each channel that no row of `annotations` covers."""
    for (wav, channel), channel_rows in annotations.sort_values("start").groupby(["wav", "channel"]):
        pause_starts = [0, *channel_rows["stop"]]
        pause_stops = [*channel_rows["start"], Recording(wav).duration]
        for pause_start, pause_stop in zip(pause_starts, pause_stops, strict=True):
            min_start = pause_start + MARGIN_SECONDS
            max_stop = pause_stop - MARGIN_SECONDS
            for start in np.arange(min_start, max_stop - MIN_SEGMENT_SECONDS, MAX_SEGMENT_SECONDS):
                yield Segment(wav, start, min(start + MAX_SEGMENT_SECONDS, max_stop), channel)


def main() -> None:
    """Transcribe speech, annotated noise and pauses, and print the counts of non-empty transcripts and the WER."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "calls", type=Path, help="a directory with calls and segments.csv (wav, channel, start, stop, text)"
    )
    parser.add_argument("--model", default="openai/whisper-base", help="the hub name or directory of a Whisper model")
    parser.add_argument("--language", default="en", help="the language code of the calls")
    options = parser.parse_args()
    annotations = pd.read_csv(options.calls / "segments.csv").fillna({"text": ""})
    annotations["wav"] = [str(options.calls / wav) for wav in annotations["wav"]]
    has_words = annotations["text"].map(split_words).astype(bool)
    transcriber = Transcriber(options.model, options.language, device="auto", precision="auto", setting_name="--model")
    segments_by_category = {
        "speech": build_segments(annotations[has_words]),
        "noise": build_segments(annotations[~has_words]),
        "pauses": list(iterate_pause_segments(annotations)),
    }
    hypotheses_by_category = {}
    for category, segments in segments_by_category.items():
        transcripts = transcriber.transcribe_segments(segments, cache_directory=None)
        hypotheses = [transcript.text for transcript in transcripts]
        hypotheses_by_category[category] = hypotheses
        non_empty_count = sum(map(bool, hypotheses))
        print(f"{category}: {non_empty_count} of {len(segments)} transcripts are non-empty", flush=True)
    references = annotations.loc[has_words, "text"].tolist()
    print(f"WER on the speech: {compute_word_error_rate(references, hypotheses_by_category['speech']):.1f}")


if __name__ == "__main__":
    main()
