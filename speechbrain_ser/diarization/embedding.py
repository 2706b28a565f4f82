"""Speaker embeddings from the encoder that Resemble AI publishes in its Resemblyzer package (Apache 2.0)."""

import functools
import io
import itertools
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import override

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.recording import SAMPLE_RATE
from speechbrain_ser.errors import InputError
from speechbrain_ser.models.encoders.legacy_checkpoint import read_legacy_checkpoint

# Only the weights are read from the wheel: installing the package requires a C compiler and an older NumPy.
WHEEL_URL = (
    "https://files.pythonhosted.org/packages/d9/b5/d897d5de5b2123a1ad5d32e8e007d83f76582f5c32c60992577263bd7c7e/"
    "Resemblyzer-0.1.4-py3-none-any.whl"
)
WHEEL_HASH = "sha256:8f12eb2f1a9982d32e8db7856de754709b59c93a77bcf0ff536584b619a9dd1f"
EMBEDDING_SIZE = 256
LSTM_LAYER_COUNT = 3
MEL_BAND_COUNT = 40
TELEPHONE_BAND_COUNT = 30  # the mel bands within the telephone bandwidth
FFT_SAMPLES = 400
HOP_SAMPLES = 160
WINDOW_FRAMES = 160  # the input length on which the encoder was trained
WINDOW_BATCH_SIZE = 64
TARGET_RMS_LEVEL = 10 ** (-30 / 20)
# The directions in which emotion shifts an embedding. Unless they are projected out, one speaker forms two clusters.
# recipes/EmoDB/emotion_directions.py writes the file.
EMOTION_DIRECTIONS_FILE = Path(__file__).with_name("emotion_directions.npy")


def l2_normalize[Scalar: np.floating](vectors: NDArray[Scalar]) -> NDArray[Scalar]:
    """Scale `vectors` to unit length along the last axis."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


class SpeakerEncoder(nn.Module):
    """Resemblyzer's LSTM speaker encoder. Calling it on 16 kHz clips returns embeddings that still encode emotion."""

    def __init__(self) -> None:
        from torchaudio.transforms import MelSpectrogram

        super().__init__()
        self.lstm = nn.LSTM(MEL_BAND_COUNT, EMBEDDING_SIZE, LSTM_LAYER_COUNT, batch_first=True)
        self.linear = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE)
        self.mel_spectrogram = MelSpectrogram(
            SAMPLE_RATE,
            FFT_SAMPLES,
            hop_length=HOP_SAMPLES,
            n_mels=MEL_BAND_COUNT,
            pad_mode="constant",
            norm="slaney",
            mel_scale="slaney",
        )

    def embed_clips(self, clips: Sequence[Samples]) -> Samples:
        """Return unit vectors (clips, EMBEDDING_SIZE) for 16 kHz `clips`, with the emotion directions projected out."""
        embeddings = self(clips)
        directions = np.load(EMOTION_DIRECTIONS_FILE)
        return l2_normalize(embeddings - embeddings @ directions.T @ directions)

    def compute_average_spectrum(self, clip: Samples) -> Samples:
        """Return the zero-mean log-mel spectrum of the louder half of a 16 kHz `clip`, in the telephone band.

        It is independent of gain, and characterizes the transmission channel as much as the speaker.
        """
        frames = self.mel_spectrogram(torch.from_numpy(clip))[:TELEPHONE_BAND_COUNT].T.numpy()
        energies = frames.sum(axis=1)
        spectrum = np.log(frames[energies >= np.median(energies)] + 1e-9).mean(axis=0)
        return (spectrum - spectrum.mean()) / np.sqrt(TELEPHONE_BAND_COUNT)

    @override
    @torch.inference_mode()
    def forward(self, clips: Sequence[Samples]) -> Samples:
        windows: list[torch.Tensor] = []
        clip_indices: list[int] = []
        for clip_index, clip in enumerate(clips):
            clip_windows = self._extract_windows(clip)
            windows += clip_windows
            clip_indices += [clip_index] * len(clip_windows)

        embedding_sums = torch.zeros(len(clips), EMBEDDING_SIZE)
        length_order = sorted(range(len(windows)), key=lambda index: len(windows[index]))
        for batch in itertools.batched(length_order, WINDOW_BATCH_SIZE, strict=False):
            embeddings = self._embed_windows([windows[index] for index in batch])
            embedding_sums.index_add_(0, torch.tensor([clip_indices[index] for index in batch]), embeddings)
        return l2_normalize(embedding_sums.numpy())

    def _extract_windows(self, clip: Samples) -> Sequence[torch.Tensor]:
        """Normalize the level of `clip`, and split its mel frames into windows of about `WINDOW_FRAMES`."""
        normalized_clip = (clip - clip.mean()) * (TARGET_RMS_LEVEL / (clip.std() + 1e-9))
        frames = self.mel_spectrogram(torch.from_numpy(normalized_clip)).T
        window_count = max(round(len(frames) / WINDOW_FRAMES), 1)
        return frames.tensor_split(window_count)

    def _embed_windows(self, windows: list[torch.Tensor]) -> torch.Tensor:
        # The fused LSTM kernel accepts no packed sequence. Padding at the end does not affect the last valid state.
        hidden_states, _ = self.lstm(nn.utils.rnn.pad_sequence(windows, batch_first=True))
        last_states = hidden_states[torch.arange(len(windows)), [len(window) - 1 for window in windows]]
        return nn.functional.normalize(self.linear(last_states).relu())


def _download_wheel() -> str:
    """Return the path of the Resemblyzer wheel, and download it if it is not in the cache."""
    import pooch
    import requests

    cache_directory = pooch.os_cache("speechbrain_ser")
    file_name = WHEEL_URL.rpartition("/")[2]
    try:
        return pooch.retrieve(WHEEL_URL, WHEEL_HASH, file_name, cache_directory)
    except requests.RequestException as error:
        raise InputError(
            f"Cannot download the speaker encoder (16 MB): {error}. Run `speechbrain-ser fetch MODEL` with network "
            f"access, or put {WHEEL_URL} in {cache_directory}."
        ) from error
    except (OSError, ValueError) as error:  # an unwritable cache, or a checksum mismatch
        raise InputError(f"Cannot store the speaker encoder in {cache_directory}: {error}") from error


@functools.cache
def load_speaker_encoder() -> SpeakerEncoder:
    """Load the pretrained speaker encoder, once per process. The first use downloads its weights."""
    with zipfile.ZipFile(_download_wheel()) as wheel:
        checkpoint = read_legacy_checkpoint(io.BytesIO(wheel.read("resemblyzer/pretrained.pt")))
    with torch.random.fork_rng(devices=[]):
        encoder = SpeakerEncoder()
    # The checkpoint does not contain the buffers of the mel spectrogram.
    weights = checkpoint["model_state"]
    encoder.load_state_dict({name: weights.get(name, tensor) for name, tensor in encoder.state_dict().items()})
    return encoder.eval()
