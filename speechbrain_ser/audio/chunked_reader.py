"""Reading many segments in chunks, so that memory use is bounded and an unreadable file fails only its segments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tqdm import tqdm

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.errors import AudioError
from speechbrain_ser.audio.recording import SAMPLE_RATE, read_audio
from speechbrain_ser.audio.segment import Segment

type SegmentReader = Callable[[Segment], Samples]

CHUNK_SECONDS = 300
CHUNK_CLIP_COUNT = 128


@dataclass
class AudioChunk:
    """The samples of the readable segments and the error messages of the others, keyed by segment index."""

    clips: dict[int, Samples] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)


def read_chunks(
    segments: Sequence[Segment], description: str, read_segment: SegmentReader = read_audio
) -> Iterator[AudioChunk]:
    """Read segments, grouped by file, with a progress bar.

    Arguments
    ---------
    segments : Sequence[Segment]
        The segments to read.
    description : str
        The label of the progress bar.
    read_segment : SegmentReader
        Returns the samples of a segment at `SAMPLE_RATE`.

    Yields
    ------
    AudioChunk
        At most `CHUNK_CLIP_COUNT` clips. A chunk also ends with the clip that takes it over `CHUNK_SECONDS`.
    """
    indices = sorted(range(len(segments)), key=lambda index: segments[index].wav)
    chunk = AudioChunk()
    sample_count = 0
    with tqdm(total=len(indices), desc=description, unit="segment", delay=2, leave=False, disable=None) as progress:
        for index in indices:
            try:
                chunk.clips[index] = read_segment(segments[index])
                sample_count += len(chunk.clips[index])
            except AudioError as error:
                chunk.errors[index] = str(error)
            is_full = sample_count > CHUNK_SECONDS * SAMPLE_RATE or len(chunk.clips) == CHUNK_CLIP_COUNT
            if is_full or index == indices[-1]:
                yield chunk
                progress.update(len(chunk.clips) + len(chunk.errors))
                chunk = AudioChunk()
                sample_count = 0
