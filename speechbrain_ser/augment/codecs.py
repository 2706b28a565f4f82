"""Simulated telephone channels: band limiting, followed by a codec."""

import io
import shutil
import subprocess
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import override

import av
import numpy as np
import scipy
import soundfile
from numpy.random import Generator

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.decoding import decode_blocks
from speechbrain_ser.audio.recording import SAMPLE_RATE, resample_audio
from speechbrain_ser.augment.transforms import Augmentation
from speechbrain_ser.errors import InputError

TELEPHONE_SAMPLE_RATE = 8000
TELEPHONE_BAND_HZ = (300, 3400)
MU = 255
MAX_MU_LAW_CODE = 127
CODEC_INPUT_PEAK = 0.7  # leaves headroom, since codecs overshoot
AMR_MODE_COUNT = 8  # from 4.75 to 12.2 kbit/s
OPUS_BIT_RATES = (8000, 12_000, 16_000)


def _encode_wav(samples: Samples, subtype: str) -> bytes:
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, TELEPHONE_SAMPLE_RATE, subtype, format="WAV")
    return buffer.getvalue()


def _encode_g711(samples: Samples, rng: Generator) -> bytes:
    return _encode_wav(samples, rng.choice(["ULAW", "ALAW"]))


def _encode_gsm(samples: Samples, rng: Generator) -> bytes:
    return _encode_wav(samples, "GSM610")


def _encode_amr(samples: Samples, rng: Generator) -> bytes:
    """Encode with SoX, since no Python library includes an AMR encoder."""
    amr_mode = rng.integers(AMR_MODE_COUNT)
    command = ["sox", "-D", "-t", "wav", "-", "-t", "amr-nb", "-C", str(amr_mode), "-"]
    process = subprocess.run(command, input=_encode_wav(samples, "PCM_16"), capture_output=True)
    if process.returncode:
        sox_error = process.stderr.decode(errors="replace").strip()
        raise InputError(f"The amr codec needs a build of SoX that can encode AMR: {sox_error}")
    return process.stdout


def _encode_opus(samples: Samples, rng: Generator) -> bytes:
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="ogg") as container:
        stream = container.add_stream("libopus", TELEPHONE_SAMPLE_RATE, {"application": "voip"}, layout="mono")
        stream.codec_context.bit_rate = int(rng.choice(OPUS_BIT_RATES))
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = TELEPHONE_SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode()])
    return buffer.getvalue()


CODEC_ENCODERS: dict[str, Callable[[Samples, Generator], bytes]] = {
    "g711": _encode_g711,
    "gsm": _encode_gsm,
    "amr": _encode_amr,
    "opus": _encode_opus,
}


class TelephoneChannel(Augmentation):
    """Base class of augmentations that limit a clip to 300 to 3400 Hz, apply a codec, and resample to 16 kHz."""

    @abstractmethod
    def apply_codec(self, narrowband: Samples, rng: Generator) -> tuple[Samples, int]:
        """Encode and decode `narrowband`, which is at 8 kHz with a peak of 1. Return the samples and their rate."""

    @override
    def augment_clip(self, samples: Samples, rng: Generator) -> Samples:
        band_pass = scipy.signal.butter(4, TELEPHONE_BAND_HZ, "bandpass", fs=SAMPLE_RATE, output="sos")
        filtered = scipy.signal.sosfilt(band_pass, samples).astype(np.float32)
        narrowband = resample_audio(filtered, SAMPLE_RATE, TELEPHONE_SAMPLE_RATE)
        peak = np.abs(narrowband).max(initial=0)
        decoded, sample_rate = self.apply_codec(narrowband / (peak + 1e-9), rng)
        return resample_audio(decoded, sample_rate)


class Telephone(TelephoneChannel):
    """The telephone band with 8-bit µ-law companding.

    It is deterministic, and uses the continuous µ-law formula. `Codec` with g711 instead draws one of the standard's
    piecewise linear µ-law and A-law tables.
    """

    @override
    def apply_codec(self, narrowband: Samples, rng: Generator) -> tuple[Samples, int]:
        compressed = np.sign(narrowband) * np.log1p(MU * np.abs(narrowband)) / np.log1p(MU)
        quantized = np.round(compressed * MAX_MU_LAW_CODE) / MAX_MU_LAW_CODE
        expanded = np.sign(quantized) * np.expm1(np.abs(quantized) * np.log1p(MU)) / MU
        return expanded.astype(np.float32), TELEPHONE_SAMPLE_RATE


@dataclass(eq=False, kw_only=True)
class Codec(TelephoneChannel):
    """The telephone band, encoded and decoded by a real codec.

    Arguments
    ---------
    codecs : Sequence[str]
        The codecs from which one is drawn for each clip: any of g711, gsm, amr and opus. amr needs SoX.
    """

    codecs: Sequence[str] = tuple(CODEC_ENCODERS)

    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.codecs or set(self.codecs) - CODEC_ENCODERS.keys():
            raise InputError(f"codecs: expected a list of any of {', '.join(CODEC_ENCODERS)}, not {self.codecs!r}.")
        if "amr" in self.codecs and not shutil.which("sox"):
            raise InputError("The amr codec needs the sox program. Run `apt install sox`, or remove amr from codecs.")

    @override
    def apply_codec(self, narrowband: Samples, rng: Generator) -> tuple[Samples, int]:
        encode_samples = CODEC_ENCODERS[rng.choice(self.codecs)]
        encoded = encode_samples(CODEC_INPUT_PEAK * narrowband, rng)
        blocks, sample_rates = zip(*decode_blocks(io.BytesIO(encoded), "the encoded clip"), strict=True)
        return np.concatenate(blocks)[:, 0], sample_rates[0]

    @override
    def augment_clip(self, samples: Samples, rng: Generator) -> Samples:
        return super().augment_clip(samples, rng)[: len(samples)]  # codecs pad their last frame
