"""Decoding of any audio file, through FFmpeg or libsndfile.

The duration in a header is only a hint: the decoded sample count determines the length. PyAV is imported inside the
functions, so that commands on PCM WAV files start without it.
"""

import io
import itertools
import re
import struct
from collections.abc import Iterator
from fractions import Fraction
from operator import attrgetter
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import soundfile

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.errors import AudioError, DecodingError, SegmentTooLongError, TooLongError

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream
    from av.container import InputContainer

BLOCK_FRAMES = 1 << 18
MAX_RECORDING_SECONDS = 24 * 3600
MAX_OPUS_BYTES = 64 << 20
MAX_INVALID_PACKET_FRACTION = 0.1  # concatenated MP3 files have one invalid packet at each boundary
UNKNOWN_FRAME_COUNT = 1 << 62  # libsndfile reports at least this count when the header has no length
WAV_SIZE_TOLERANCE_BYTES = 1024
MIN_STREAMED_WAV_SIZE = 0x7FFF_0000  # recorders that cannot seek write a placeholder size of at least this value

# The demuxer and the sample rate that each extension denotes by convention. None: the codec fixes the rate.
HEADERLESS_FORMATS: dict[str, tuple[str, int | None]] = {
    ".ulaw": ("mulaw", 8000),
    ".ul": ("mulaw", 8000),
    ".mulaw": ("mulaw", 8000),
    ".pcmu": ("mulaw", 8000),
    ".alaw": ("alaw", 8000),
    ".al": ("alaw", 8000),
    ".pcma": ("alaw", 8000),
    ".sln": ("s16le", 8000),
    ".sln12": ("s16le", 12_000),
    ".sln16": ("s16le", 16_000),
    ".sln24": ("s16le", 24_000),
    ".sln32": ("s16le", 32_000),
    ".sln48": ("s16le", 48_000),
    ".gsm": ("gsm", None),
    ".g722": ("g722", None),
    ".g729": ("g729", None),
}
# Telephone systems also use the headerless extensions for files that start with one of these signatures.
HEADER_SIGNATURES = (b"RIFF", b".snd", b"NIST")
_LOSSLESS_SUFFIXES = {".wav", ".w64", ".flac", ".aif", ".aiff", ".au", ".caf", ".sph"}
_TELEPHONY_SUFFIXES = {".vox", ".amr", ".awb", ".3gp"}
_COMPRESSED_SUFFIXES = {".mp3", ".mp4", ".m4a", ".aac", ".ogg", ".oga", ".opus", ".spx", ".webm", ".mka", ".wma"}
AUDIO_SUFFIXES = {*HEADERLESS_FORMATS, *_LOSSLESS_SUFFIXES, *_TELEPHONY_SUFFIXES, *_COMPRESSED_SUFFIXES}
# Playlist demuxers are excluded, so that a playlist with an audio extension cannot open other files or hosts.
ALLOWED_DEMUXERS = "wav,w64,aiff,au,caf,nistsphere,flac,mov,matroska,asf,ogg,mp3,aac,amr,mulaw,alaw,s16le,gsm,g722,g729"
EXACT_DURATION_DEMUXERS = ("aiff", "au", "nistsphere", "flac", "mov", "matroska")  # the others may estimate it


def check_duration(name: str, duration: float, max_duration: float) -> None:
    """Check the duration of a recording or a segment.

    Arguments
    ---------
    name : str
        The file name, for the message.
    duration : float
        The duration in seconds.
    max_duration : float
        The caller's limit in seconds.

    Raises
    ------
    TooLongError
        If `duration` exceeds `MAX_RECORDING_SECONDS`.
    SegmentTooLongError
        If `duration` exceeds only `max_duration`.
    """
    if duration > MAX_RECORDING_SECONDS:
        raise TooLongError(f"{name} is longer than the limit of {MAX_RECORDING_SECONDS // 3600} hours")
    if duration > max_duration:
        raise SegmentTooLongError(
            f"the segment of {name} is above the limit of {max_duration:g} s. "
            "Set start and stop, or use `analyze` for complete recordings"
        )


def create_truncation_error(name: str) -> AudioError:
    """Return the error for the file `name`, which is shorter than its header declares."""
    return AudioError(f"{name} is truncated: it is shorter than the length in its header")


def _find_wav_data_chunk(file: IO[bytes], file_size: int) -> tuple[int, int] | None:
    """Return the declared size and end offset of the `data` chunk in bytes, or None if `file` has no such chunk."""
    file.seek(0)
    if file.read(4) != b"RIFF":
        return None
    offset = 12
    while offset + 8 <= file_size:
        file.seek(offset)
        chunk_id, chunk_size = struct.unpack("<4sI", file.read(8))
        offset += 8 + chunk_size + chunk_size % 2
        if chunk_id == b"data":
            return chunk_size, offset
    return None


def has_invalid_wav_size(file: IO[bytes], name: str) -> bool:
    """Check whether the recorder of a WAV file left the size of its `data` chunk unfinalized.

    FFmpeg and libsndfile both trust that size, and neither reports a truncated file.

    Arguments
    ---------
    file : IO[bytes]
        A seekable file in any format. Its position is changed.
    name : str
        The file name, for the message.

    Returns
    -------
    bool
        True if the samples must be read to the end of the file instead. False for other formats.

    Raises
    ------
    AudioError
        If the file is truncated.
    """
    file_size = file.seek(0, io.SEEK_END)
    data_chunk = _find_wav_data_chunk(file, file_size)
    if data_chunk is None:
        return False
    data_size, data_end = data_chunk
    trailing_size = file_size - data_end
    if abs(trailing_size) <= WAV_SIZE_TOLERANCE_BYTES:
        return data_size == 0
    if trailing_size < 0 and data_size < MIN_STREAMED_WAV_SIZE:
        raise create_truncation_error(name)
    file.seek(data_end)
    next_header = file.read(8)
    has_chunk_id = re.match(rb"(?!RIFF)[\w ]{4}", next_header) is not None
    is_chunk = has_chunk_id and int.from_bytes(next_header[4:], "little") < trailing_size
    return not (is_chunk or next_header.startswith(b"ID3"))


def _open_container(file: IO[bytes], name: str) -> InputContainer:
    import av

    if file.seek(0, io.SEEK_END) == 0:
        raise DecodingError(f"{name} cannot be decoded: the file is empty")
    options = {"format_whitelist": ALLOWED_DEMUXERS}
    if has_invalid_wav_size(file, name):
        options["ignore_length"] = "1"
    file.seek(0)
    has_header = file.read(4) in HEADER_SIGNATURES
    suffix = Path(name).suffix.lower()
    demuxer = None
    if suffix in HEADERLESS_FORMATS and not has_header:
        demuxer, sample_rate = HEADERLESS_FORMATS[suffix]
        if sample_rate is not None:
            options["sample_rate"] = str(sample_rate)
    file.seek(0)
    return av.open(file, "r", format=demuxer, container_options=options)


def _convert_to_seconds(tick_count: int | None, stream: AudioStream) -> Fraction:
    """Convert `tick_count`, in the time base of `stream`, to seconds. An unknown count is 0."""
    return (tick_count or 0) * (stream.time_base or Fraction(0))


def _decode_frames(container: InputContainer, name: str) -> Iterator[AudioFrame]:
    """Decode the first audio stream. An invalid packet becomes silence, so that later frames keep their times."""
    import av

    stream = container.streams.audio[0]
    codec = stream.codec_context
    codec.thread_count = 1
    packet_count = 0
    invalid_packet_count = 0
    for packet in container.demux(stream):
        packet_count += 1
        try:
            yield from codec.decode(packet)
        except av.InvalidDataError:
            invalid_packet_count += 1
            sample_count = round(_convert_to_seconds(packet.duration, stream) * codec.sample_rate)
            if sample_count:
                silence = np.zeros((codec.layout.nb_channels, sample_count), np.float32)
                silent_frame = av.AudioFrame.from_ndarray(silence, "fltp", codec.layout)
                silent_frame.sample_rate = codec.sample_rate
                yield silent_frame
    if invalid_packet_count > MAX_INVALID_PACKET_FRACTION * packet_count:
        raise DecodingError(
            f"{name} is damaged: {invalid_packet_count} of its {packet_count} packets cannot be decoded"
        )


def _merge_frames(frames: Iterator[AudioFrame], name: str) -> Iterator[Any]:
    """Merge `frames` into float32 frames of about `BLOCK_FRAMES` samples.

    The sample rate may change within a concatenated file, so the output has the rate and layout of the first frame.
    """
    import av

    first_frame = next(frames, None)
    if first_frame is None:
        return
    fifo = av.AudioFifo()
    get_frame_format = attrgetter("format.name", "layout.nb_channels", "sample_rate")
    for frame_format, uniform_frames in itertools.groupby(itertools.chain([first_frame], frames), get_frame_format):
        _, channel_count, _ = frame_format
        if channel_count > first_frame.layout.nb_channels:
            raise AudioError(
                f"the channel count of {name} increases from {first_frame.layout.nb_channels} to {channel_count}. "
                "Split the file where its parts were concatenated"
            )
        resampler = av.AudioResampler("fltp", first_frame.layout, first_frame.sample_rate)
        for frame in itertools.chain(uniform_frames, [None]):  # None flushes the resampler
            for resampled_frame in resampler.resample(frame):
                resampled_frame.pts = None
                resampled_frame.time_base = Fraction(1)
                fifo.write(resampled_frame)
            if fifo.samples >= BLOCK_FRAMES or (frame is None and fifo.samples):
                yield fifo.read()


def _get_exact_duration(container: InputContainer) -> float | None:
    """Return the duration in seconds that the header declares, or None if FFmpeg only estimates it."""
    stream = container.streams.audio[0]
    demuxer = container.format.name
    # An MP3 stream has a nonzero start time exactly when it has the Xing header, which holds its length.
    has_xing_header = demuxer == "mp3" and bool(stream.start_time)
    if demuxer.startswith(EXACT_DURATION_DEMUXERS) or has_xing_header:
        return float(_convert_to_seconds(stream.duration, stream))
    return None


def _sum_packet_durations(container: InputContainer) -> float:
    """Measure the duration in seconds without decoding, and rewind `container`."""
    stream = container.streams.audio[0]
    tick_count = sum(packet.duration or 0 for packet in container.demux(stream))
    container.seek(0)
    return float(_convert_to_seconds(tick_count, stream))


def _create_decoding_error(name: str, cause: str | None) -> DecodingError:
    message = f"{name} cannot be decoded: {cause}"
    if Path(name).suffix.lower() == ".sph":
        message += ". If it is Shorten-compressed, convert it: sph2pipe -p -f wav IN OUT.wav"
    return DecodingError(message)


def _decode_with_ffmpeg(file: IO[bytes], name: str, max_duration: float) -> Iterator[tuple[Samples, int]]:
    import av

    decoded_duration = 0.0
    try:
        with _open_container(file, name) as container:
            if not container.streams.audio or container.streams.audio[0].codec_context is None:
                raise _create_decoding_error(name, "it has no audio stream with a supported codec")
            exact_duration = _get_exact_duration(container)
            estimated_duration = (container.duration or 0) / av.time_base
            if exact_duration is not None:
                check_duration(name, exact_duration, max_duration)
            elif estimated_duration > max_duration / 2:
                check_duration(name, _sum_packet_durations(container), max_duration)
            for frame in _merge_frames(_decode_frames(container, name), name):
                decoded_duration += frame.samples / frame.sample_rate
                check_duration(name, decoded_duration, max_duration)
                yield frame.to_ndarray().T, frame.sample_rate
    except (av.FFmpegError, OSError) as error:  # a corrupted offset makes FFmpeg's seek in `file` raise OSError
        raise _create_decoding_error(name, error.strerror) from error
    except IndexError as error:  # PyAV raises it for a packet of a stream that the header does not declare
        raise _create_decoding_error(name, "it has an undeclared stream") from error
    if exact_duration is not None and decoded_duration < 0.9 * exact_duration - 0.2:
        raise create_truncation_error(name)


def _open_with_libsndfile(file: IO[bytes], suffix: str) -> soundfile.SoundFile | None:
    """Open a format for which libsndfile is preferred, or return None.

    FFmpeg cannot read Dialogic VOX files. It is also slower on Opus, which it always decodes at 48 kHz.
    """
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if suffix == ".vox":
        return soundfile.SoundFile(file, "r", 8000, 1, "VOX_ADPCM", format="RAW")
    if suffix != ".opus" or file_size >= MAX_OPUS_BYTES:
        return None
    content = file.read()
    if content.count(b"OpusHead") != 1:  # libsndfile reads only the first of several chained streams
        return None
    try:
        sound_file = soundfile.SoundFile(io.BytesIO(content))
    except soundfile.SoundFileError:
        return None
    return sound_file if 0 < sound_file.frames < UNKNOWN_FRAME_COUNT else None


def _decode_with_libsndfile(
    sound_file: soundfile.SoundFile, name: str, max_duration: float
) -> Iterator[tuple[Samples, int]]:
    check_duration(name, sound_file.frames / sound_file.samplerate, max_duration)
    try:
        while True:
            block = sound_file.read(BLOCK_FRAMES, "float32", always_2d=True)
            if len(block) == 0:
                return
            yield block, sound_file.samplerate
    except soundfile.SoundFileError as error:
        raise AudioError(f"{name} is damaged: {error}") from error


def decode_blocks(
    file: IO[bytes], name: str, max_duration: float = MAX_RECORDING_SECONDS
) -> Iterator[tuple[Samples, int]]:
    """Decode an audio file in blocks.

    Arguments
    ---------
    file : IO[bytes]
        The seekable file.
    name : str
        The file name. Its extension identifies a headerless format.
    max_duration : float
        The limit in seconds. Where possible, longer audio raises `TooLongError` before it is decoded.

    Yields
    ------
    tuple[Samples, int]
        A float32 block of shape (frame_count, channel_count), and its sample rate in Hz.
    """
    sound_file = _open_with_libsndfile(file, Path(name).suffix.lower())
    if sound_file is None:
        yield from _decode_with_ffmpeg(file, name, max_duration)
    else:
        yield from _decode_with_libsndfile(sound_file, name, max_duration)
