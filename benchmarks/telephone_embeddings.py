"""A sample of a corpus, passed through telephone codecs, and its cached embeddings."""

from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch

from speechbrain_ser.arrays import Floats
from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.augment import Codec
from speechbrain_ser.augment.apply import apply_augmentation
from speechbrain_ser.models.batching import estimate_speech_cost, make_batches
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.kernels.onednn import use_prepacked_weights
from speechbrain_ser.models.model import BaseEmotionModel
from speechbrain_ser.models.runtime import Runtime
from speechbrain_ser.storage.atomic import compute_digest

MAX_CLIP_SECONDS = 8
EMOTION_CLIP_COUNT = 70  # for each class but neutral
NEUTRAL_CLIP_COUNT = 360


def sample_clips(table_path: Path) -> pd.DataFrame:
    """Sample each class of the table at `table_path`, which has wav, speaker and label, and add `duration`."""
    clips = pd.read_csv(table_path, dtype=str)
    clips["duration"] = [soundfile.info(wav).duration for wav in clips["wav"]]
    clips = clips[clips["duration"] <= MAX_CLIP_SECONDS].sample(frac=1, random_state=0)
    limits = np.where(clips["label"] == "neutral", NEUTRAL_CLIP_COUNT, EMOTION_CLIP_COUNT)
    return clips[clips.groupby("label").cumcount() < limits].reset_index(drop=True)


@torch.no_grad()
def load_embeddings(model: BaseEmotionModel, clips: pd.DataFrame, cache_directory: Path) -> Floats:
    """Return the input of the head of `model` for telephone copies of `clips`, cached in `cache_directory`."""
    runtime = Runtime.select("cpu", "auto", supports_int8=True)
    (branch,) = model.branches
    key = [clips["wav"].tolist(), branch.encoder.revision, branch.pooling.get_description(), runtime.precision]
    path = cache_directory / f"{compute_digest(key)[:16]}.npy"
    if not path.exists():
        embeddings = []
        with use_prepacked_weights(branch.encoder, runtime), runtime.autocast():
            for batch in make_batches(clips.itertuples(), lambda clip: estimate_speech_cost(clip.duration)):
                waveforms = [read_audio(Segment(clip.wav, channel=0)) for clip in batch]
                utterances = [Utterance(apply_augmentation(waveform, Codec(), "scoring")) for waveform in waveforms]
                embeddings.append(model.eval().run_utterances(utterances).embeddings)
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.save(path, torch.cat(embeddings).numpy())
    return np.load(path)
