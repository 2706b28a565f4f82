"""Compare the time and WER of `transcribe` with batched int8 faster-whisper, with one model and greedy decoding."""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path

import faster_whisper
import numpy as np
import pandas as pd
import torch
from ctranslate2.converters import TransformersConverter
from faster_whisper.tokenizer import Tokenizer
from faster_whisper.transcribe import get_suppressed_tokens

from benchmarks.common import PACKAGE_NAME, print_comparison_header, print_comparison_row, time_interleaved
from speechbrain_ser.arrays import Samples
from speechbrain_ser.asr.transcriber import Transcriber
from speechbrain_ser.asr.whisper_decoder import EXTRA_TOKEN_COUNT, NUMERAL_PATTERN, TOKENS_PER_SECOND
from speechbrain_ser.audio.recording import SAMPLE_RATE, read_audio
from speechbrain_ser.data.segments import build_segments
from speechbrain_ser.models.runtime import configure_allocator
from speechbrain_ser.storage.atomic import atomic_write
from speechbrain_ser.text import compute_word_error_rate, split_words

MAX_WINDOW_SECONDS = 30
WINDOW_PADDING_SECONDS = 2
FRAMES_PER_SECOND = 100
MAX_SEQUENCE_LENGTH = 448
DEFAULT_SUPPRESSED_TOKENS = -1  # faster-whisper expands this ID to its list of non-speech tokens


class FasterWhisperTranscriber:
    """The steps of faster-whisper's `BatchedInferencePipeline`, which accepts only one recording and 30 s windows.

    It applies this package's decoding rules too: numerals are suppressed, so that numbers are spelled out as in the
    references, and a token limit ends repetition loops.

    Arguments
    ---------
    source : str
        The hub name or the directory of a Whisper checkpoint.
    cache_directory : Path
        Caches the CTranslate2 conversion of `source`.
    language : str
        The language code of the speech.
    batch_size : int
        The number of clips per batch.
    """

    def __init__(self, source: str, cache_directory: Path, language: str, batch_size: int) -> None:
        model_directory = cache_directory / f"ctranslate2_{Path(source).name}"
        if not model_directory.exists():
            with atomic_write(model_directory) as temporary_directory:
                converter = TransformersConverter(source, copy_files=["tokenizer.json"])
                converter.convert(str(temporary_directory), quantization="int8")

        self.batch_size = batch_size
        self.model = faster_whisper.WhisperModel(
            str(model_directory), "cpu", compute_type="int8", cpu_threads=torch.get_num_threads()
        )
        self.tokenizer = Tokenizer(self.model.hf_tokenizer, True, "transcribe", language)
        self.prompt = self.model.get_prompt(self.tokenizer, [], without_timestamps=True)
        vocabulary = self.model.hf_tokenizer.get_vocab(with_added_tokens=False)
        numeral_ids = [token_id for token, token_id in vocabulary.items() if NUMERAL_PATTERN.search(token)]
        self.suppressed_ids = list(get_suppressed_tokens(self.tokenizer, [DEFAULT_SUPPRESSED_TOKENS, *numeral_ids]))

    def transcribe_clips(self, clips: list[Samples], window_seconds: float) -> list[str]:
        """Return the text of each of `clips`. A `window_seconds` below 30 is extended to fit a batch's longest clip."""
        sorted_indices = sorted(range(len(clips)), key=lambda index: len(clips[index]))
        hypotheses = [""] * len(clips)
        for batch_indices in itertools.batched(sorted_indices, self.batch_size, strict=False):
            batch_hypotheses = self._transcribe_batch([clips[index] for index in batch_indices], window_seconds)
            for index, hypothesis in zip(batch_indices, batch_hypotheses, strict=True):
                hypotheses[index] = hypothesis
        return hypotheses

    def _transcribe_batch(self, clips: list[Samples], window_seconds: float) -> list[str]:
        max_clip_seconds = max(len(clip) for clip in clips) / SAMPLE_RATE
        padded_seconds = int(max(window_seconds, max_clip_seconds + WINDOW_PADDING_SECONDS))
        frame_count = FRAMES_PER_SECOND * min(padded_seconds, MAX_WINDOW_SECONDS)
        features = [self.model.feature_extractor(clip)[:, :-1] for clip in clips]
        padded_features = [faster_whisper.audio.pad_or_trim(clip_features, frame_count) for clip_features in features]
        encoder_output = self.model.encode(np.stack(padded_features))

        token_limit = len(self.prompt) + EXTRA_TOKEN_COUNT + int(max_clip_seconds * TOKENS_PER_SECOND)
        results = self.model.model.generate(
            encoder_output,
            [self.prompt] * len(clips),
            beam_size=1,
            max_length=min(2 * token_limit, MAX_SEQUENCE_LENGTH),  # CTranslate2 generates at most half of `max_length`
            suppress_tokens=self.suppressed_ids,
        )
        return [self.tokenizer.decode(result.sequences_ids[0]) for result in results]


def load_test_set(table_path: Path, segment_count: int) -> tuple[list[Samples], list[str]]:
    """Return the waveforms and references of `segment_count` random rows of `table_path` whose text has words."""
    segments = pd.read_csv(table_path).dropna(subset="text")
    has_words = segments["text"].map(split_words).astype(bool)
    segments = segments[has_words].sample(frac=1, random_state=0)[:segment_count]
    segments = segments.assign(wav=[str(table_path.parent / wav_path) for wav_path in segments["wav"]])
    clips = [read_audio(segment) for segment in build_segments(segments)]
    return clips, segments["text"].tolist()


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--table", type=Path, required=True, help="a CSV file with wav and text, and optionally channel, start and stop"
    )
    parser.add_argument("--scratch", type=Path, required=True, help="the cache directory for the converted model")
    parser.add_argument("--model", default="openai/whisper-base", help="the Whisper checkpoint")
    parser.add_argument("--language", default="en", help="the language code of the speech")
    parser.add_argument("--precision", default="auto", help="the precision of speechbrain_ser")
    parser.add_argument("--batch_size", type=int, default=8, help="the batch size of faster-whisper")
    parser.add_argument(
        "--windows", type=float, nargs="+", default=[30], help="faster-whisper's window in seconds, one for each row"
    )
    parser.add_argument("--segments", type=int, default=48, help="the number of segments to transcribe")
    parser.add_argument("--repeats", type=int, default=3, help="the number of timed runs; the median is printed")
    return parser.parse_args()


def main() -> None:
    """Print one comparison row for each window duration."""
    options = parse_arguments()
    clips, references = load_test_set(options.table, options.segments)
    configure_allocator()
    baseline = FasterWhisperTranscriber(options.model, options.scratch, options.language, options.batch_size)
    transcriber = Transcriber(options.model, options.language, "cpu", options.precision, setting_name="model")

    transcribe_functions: dict[str, Callable[[list[Samples]], list[str]]] = {}
    for window_seconds in options.windows:
        name = f"{window_seconds:g} s windows"
        transcribe_functions[name] = partial(baseline.transcribe_clips, window_seconds=window_seconds)
    transcribe_functions[PACKAGE_NAME] = transcriber.transcribe_clips
    for transcribe_clips in transcribe_functions.values():
        transcribe_clips(clips[:1])  # warm-up

    print_comparison_header()
    workloads = {name: partial(transcribe_clips, clips) for name, transcribe_clips in transcribe_functions.items()}
    timings = time_interleaved(workloads, options.repeats)

    audio_seconds = sum(len(clip) for clip in clips) / SAMPLE_RATE
    workload = f"`transcribe`, {Path(options.model).name}, {len(clips)} segments, {audio_seconds:.0f} s"
    package_timing = timings.pop(PACKAGE_NAME)
    package_wer = compute_word_error_rate(references, package_timing.result)
    for name, timing in timings.items():
        baseline_wer = compute_word_error_rate(references, timing.result)
        agreement = f"WER {baseline_wer:.1f} baseline, {package_wer:.1f} {PACKAGE_NAME}"
        print_comparison_row(workload, f"faster-whisper, {name}", timing.seconds, package_timing.seconds, agreement)


if __name__ == "__main__":
    main()
