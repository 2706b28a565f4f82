"""The formats that telephone systems, browsers and studios write."""

import os
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from speechbrain_ser.audio import decoding
from speechbrain_ser.audio.discovery import find_audio_files
from speechbrain_ser.audio.errors import AudioError, DecodingError, SegmentTooLongError, TooLongError
from speechbrain_ser.audio.recording import Recording, read_audio
from speechbrain_ser.audio.segment import Segment
from tests.support.audio_files import (
    encode_with_ffmpeg,
    encode_with_libsndfile,
    generate_three_tones,
    measure_frequency,
)
from tests.support.fake_corpora import generate_tone

NARROWBAND = generate_three_tones(8000)
WIDEBAND = generate_three_tones(16000)
LIBSNDFILE_FORMATS = [
    ("wav", "WAV", "PCM_16", 8000),
    ("wav", "WAV", "ULAW", 8000),
    ("wav", "WAV", "ALAW", 8000),
    ("wav", "WAV", "GSM610", 8000),
    ("wav", "WAV", "FLOAT", 96000),
    ("flac", "FLAC", "PCM_24", 44100),
    ("sph", "NIST", "ULAW", 8000),
    ("mp3", "MP3", "MPEG_LAYER_III", 22050),
    ("ogg", "OGG", "VORBIS", 16000),
    ("opus", "OGG", "OPUS", 48000),
]


@pytest.fixture(scope="module", params=LIBSNDFILE_FORMATS, ids=lambda parameters: "-".join(parameters[1:3]))
def tone_file(request, tmp_path_factory):
    suffix, container_format, subtype, sample_rate = request.param
    path = tmp_path_factory.mktemp("audio") / f"a.{suffix}"
    soundfile.write(path, generate_three_tones(sample_rate), sample_rate, subtype, format=container_format)
    return path


def test_reads_segments_of_each_format(tone_file):
    samples = read_audio(Segment(str(tone_file), 2.5, 3.5))
    assert len(samples) == 16000
    assert measure_frequency(samples) == 600
    assert measure_frequency(read_audio(Segment(str(tone_file), 0.5, 1.5))) == 300


def test_rejects_truncated_file(tone_file):
    content = tone_file.read_bytes()
    Path(tone_file.name).write_bytes(content[: len(content) * 2 // 3])
    segment = Segment(tone_file.name)
    if tone_file.suffix in (".ogg", ".opus"):  # Ogg declares no length, so only a segment past the end is an error
        assert measure_frequency(read_audio(Segment(tone_file.name, 0.5, 1.5))) == 300
        segment = Segment(tone_file.name, 5, 6)
    with pytest.raises(AudioError, match=r"truncated|cannot be decoded|is outside"):
        read_audio(segment)


def test_reads_each_channel_of_mp4():
    samples = np.stack([generate_three_tones(48000), generate_tone(1, 1500, 6, 48000)])
    Path("a.m4a").write_bytes(encode_with_ffmpeg(samples, 48000, "aac", "ipod"))
    assert measure_frequency(read_audio(Segment("a.m4a", 2.5, 3.5, 0))) == 600
    assert measure_frequency(read_audio(Segment("a.m4a", 2.5, 3.5, 1))) == 1500


def encode_wav_with_size(data_size):
    """Return a WAV file of `WIDEBAND` whose header declares `data_size` bytes of samples."""
    content = encode_with_libsndfile(WIDEBAND, 16000)
    riff_size = data_size + 36 if data_size else 0
    header = content[:4] + riff_size.to_bytes(4, "little") + content[8:40] + data_size.to_bytes(4, "little")
    return header + content[44:]


def encode_concatenated(encode, *format_arguments):
    """Encode the halves of `WIDEBAND` as two files, and concatenate their bytes."""
    return b"".join(encode(half, 16000, *format_arguments) for half in np.split(WIDEBAND, 2))


def encode_flac_without_length():
    content = encode_with_libsndfile(WIDEBAND, 16000, container_format="FLAC")
    return content[:22] + bytes(4) + content[26:]


def encode_opus_without_last_page():
    content = encode_with_libsndfile(np.pad(WIDEBAND, (0, 1600)), 16000, "OPUS", "OGG")
    return content[: content.rindex(b"OggS")]


FILE_ENCODERS = {
    "raw.ulaw": lambda: encode_with_libsndfile(NARROWBAND, 8000, "ULAW", "RAW"),
    "RAW.ALAW": lambda: encode_with_libsndfile(NARROWBAND, 8000, "ALAW", "RAW"),
    "raw.sln": lambda: encode_with_libsndfile(NARROWBAND, 8000, "PCM_16", "RAW"),
    "raw.sln16": lambda: encode_with_libsndfile(WIDEBAND, 16000, "PCM_16", "RAW"),
    "raw.gsm": lambda: encode_with_libsndfile(NARROWBAND, 8000, "GSM610", "RAW"),
    "raw.vox": lambda: encode_with_libsndfile(NARROWBAND, 8000, "VOX_ADPCM", "RAW"),
    "raw.g722": lambda: encode_with_ffmpeg(WIDEBAND, 16000, "g722", "g722"),
    "with_a_header.gsm": lambda: encode_with_libsndfile(NARROWBAND, 8000, "GSM610"),
    "sun.au": lambda: encode_with_libsndfile(NARROWBAND, 8000, "ULAW", "AU"),
    "apple.aiff": lambda: encode_with_libsndfile(WIDEBAND, 16000, "PCM_16", "AIFF"),
    "browser.webm": lambda: encode_with_ffmpeg(generate_three_tones(48000), 48000, "libopus", "webm"),
    "matroska.mka": lambda: encode_with_ffmpeg(WIDEBAND, 16000, "pcm_s16le", "matroska"),
    "windows.wma": lambda: encode_with_ffmpeg(WIDEBAND, 16000, "wmav2", "asf", bit_rate=32000),
    "phone.aac": lambda: encode_with_ffmpeg(WIDEBAND, 16000, "aac", "adts"),
    "g722.wav": lambda: encode_with_ffmpeg(WIDEBAND, 16000, "g722", "wav"),
    "g726.wav": lambda: encode_with_ffmpeg(NARROWBAND, 8000, "g726", "wav", bit_rate=32000),
    "mp3_inside.wav": lambda: encode_with_ffmpeg(WIDEBAND, 16000, "libmp3lame", "wav"),
    "size_zero.wav": lambda: encode_wav_with_size(0),
    "size_too_small.wav": lambda: encode_wav_with_size(32000),
    "streamed.wav": lambda: encode_wav_with_size(0x7FFF_FFF0),
    "tagged.wav": lambda: encode_with_libsndfile(WIDEBAND, 16000) + b"ID3\3" + bytes(range(256)) * 200,
    "unknown_length.flac": encode_flac_without_length,
    "concatenated.mp3": lambda: encode_concatenated(encode_with_ffmpeg, "libmp3lame", "mp3"),
    "chained.ogg": lambda: encode_concatenated(encode_with_libsndfile, "VORBIS", "OGG"),
    "chained.opus": lambda: encode_concatenated(encode_with_libsndfile, "OPUS", "OGG"),
    "no_last_page.opus": encode_opus_without_last_page,
    "inverted.wav": lambda: encode_with_libsndfile(np.stack([WIDEBAND, -WIDEBAND], 1), 16000),
    os.fsdecode(b"caf\xe9.wav"): lambda: encode_with_libsndfile(WIDEBAND, 16000),
}


@pytest.mark.parametrize("name", FILE_ENCODERS, ids=ascii)
def test_finds_and_decodes_complete_file(name, tmp_path):
    (tmp_path / name).write_bytes(FILE_ENCODERS[name]())
    (path,) = find_audio_files(tmp_path)
    assert len(read_audio(Segment(str(path)))) / 16000 == pytest.approx(6, abs=0.2)
    assert measure_frequency(read_audio(Segment(str(path), 4.5, 5.5))) == 900
    assert measure_frequency(read_audio(Segment(str(path), 0.5, 1.5))) == 300


def test_ignores_estimated_duration_of_vbr_mp3():
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 16000).astype(np.float32)
    without_headers = {"write_xing": "0", "id3v2_version": "0"}
    first_part = encode_with_ffmpeg(noise, 16000, "libmp3lame", "mp3", 128_000, **without_headers)
    second_part = encode_with_ffmpeg(WIDEBAND, 16000, "libmp3lame", "mp3", 16_000, **without_headers)
    Path("a.mp3").write_bytes(first_part + second_part)
    assert Recording("a.mp3").duration == pytest.approx(7, abs=0.3)


def test_vorbis_seek_is_sample_accurate():
    soundfile.write("a.ogg", np.random.default_rng(0).uniform(-0.5, 0.5, 60 * 16000), 16000)
    all_samples, _ = soundfile.read("a.ogg", dtype="float32")
    for start in (41, 3, 58, 17):
        expected = all_samples[start * 16000 : (start + 1) * 16000]
        np.testing.assert_allclose(read_audio(Segment("a.ogg", start, start + 1)), expected, atol=1e-4)


def test_unseekable_format_is_decoded_once(monkeypatch):
    soundfile.write("a.wav", NARROWBAND, 8000, "GSM610")
    read_audio(Segment("a.wav", 4, 5))
    monkeypatch.setattr(av, "open", lambda *_, **__: pytest.fail("the file was decoded again"))
    assert measure_frequency(read_audio(Segment("a.wav", 0, 1))) == 300


def test_rejects_playlist():
    soundfile.write("other.wav", WIDEBAND, 16000)
    Path("list.mp3").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(DecodingError):
        Recording("list.mp3")


def test_shorten_error_names_converter():
    content = encode_with_libsndfile(NARROWBAND, 8000, "ULAW", "NIST")
    Path("a.sph").write_bytes(content.replace(b"-s4 ulaw", b"-s27 ulaw,embedded-shorten-v2.00"))
    with pytest.raises(DecodingError, match="sph2pipe"):
        Recording("a.sph")


@pytest.mark.parametrize(("name", "container_format"), [("a.m4a", "mp4"), ("a.aac", "adts")])
def test_rejects_long_file_before_decoding(name, container_format, monkeypatch):
    Path(name).write_bytes(encode_with_ffmpeg(np.zeros(8000 * 610, np.float32), 8000, "aac", container_format))
    monkeypatch.setattr(decoding, "_decode_frames", lambda *_: pytest.fail("the file was decoded"))
    with pytest.raises(SegmentTooLongError, match="600 s"):
        read_audio(Segment(name))
    monkeypatch.setattr(decoding, "MAX_RECORDING_SECONDS", 600)
    with pytest.raises(TooLongError) as error_info:
        Recording(name, 600)
    assert error_info.type is TooLongError
