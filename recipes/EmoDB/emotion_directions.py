"""Estimate the emotion subspace of speaker embeddings.

Usage: python recipes/EmoDB/emotion_directions.py EMODB_DIRECTORY

This overwrites speechbrain_ser/diarization/emotion_directions.npy. Diarization projects these directions out.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.augment.apply import apply_augmentation, build_augmentation
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.corpora.prepare import prepare_dataset
from speechbrain_ser.data.segments import build_segments
from speechbrain_ser.diarization.embedding import EMOTION_DIRECTIONS_FILE, load_speaker_encoder

DIRECTION_COUNT = 20
MIN_CLIP_COUNT = 3  # for each pair of a speaker and a label


def compute_emotion_offsets(clips: Sequence[Samples], segments: pd.DataFrame) -> pd.DataFrame:
    """Return the mean speaker-centered embedding of `clips` for each speaker and label in `segments`."""
    speaker_encoder = load_speaker_encoder()
    # Call the module, not `embed_clips`, which projects out the existing directions.
    embeddings = pd.DataFrame(speaker_encoder(clips), segments.index)
    centered_embeddings = embeddings - embeddings.groupby(segments["speaker"]).transform("mean")
    groups = centered_embeddings.groupby([segments["speaker"], segments["label"]])
    return groups.mean()[groups.size() >= MIN_CLIP_COUNT]


def compute_emotion_directions(emodb_directory: Path) -> np.ndarray:
    """Return the top singular vectors of the offsets in `emodb_directory`, of shape (DIRECTION_COUNT, embedding)."""
    recipe = load_recipe("recipes/EmoDB/speech/recommended.yaml", [f"--data_folder={emodb_directory}"])
    segments = prepare_dataset(recipe.data).segments
    clean_clips = [read_audio(segment) for segment in build_segments(segments)]
    augmentation = build_augmentation("telephone")
    telephone_clips = [apply_augmentation(clip, augmentation, ["directions"]) for clip in clean_clips]
    offsets = pd.concat([compute_emotion_offsets(clips, segments) for clips in (clean_clips, telephone_clips)])
    right_singular_vectors = np.linalg.svd(offsets, full_matrices=False).Vh
    return right_singular_vectors[:DIRECTION_COUNT].astype(np.float32)


if __name__ == "__main__":
    np.save(EMOTION_DIRECTIONS_FILE, compute_emotion_directions(Path(sys.argv[1])))
