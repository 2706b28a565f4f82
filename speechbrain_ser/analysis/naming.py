"""Assign each recording a call name that is unique in its analysis directory and stable across runs."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from speechbrain_ser.analysis.index import INDEX_STEM
from speechbrain_ser.analysis.schema import CallFingerprint
from speechbrain_ser.storage.atomic import compute_digest, compute_file_digest, replace_surrogates

PATH_DIGEST_LENGTH = 8


@dataclass(frozen=True, slots=True)
class CallSource:
    """A recording to analyse.

    Attributes
    ----------
    wav : Path
        Absolute path of the recording.
    path_digest : str
        Digest of `wav`.
    audio_digest : str
        Digest of the file's content; empty if it is unreadable.
    stored_settings_digest : str or None
        Digest of the settings with which the directory holds an analysis of this audio; None if it holds none.
    """

    wav: Path
    path_digest: str
    audio_digest: str
    stored_settings_digest: str | None


def assign_call_names(wavs: Sequence[Path], stored: Mapping[str, CallFingerprint]) -> dict[str, CallSource]:
    """Name each recording after its stem, with a digest of its path appended if another call has that stem.

    Arguments
    ---------
    wavs : Sequence[Path]
        Absolute paths of the recordings.
    stored : Mapping[str, CallFingerprint]
        The fingerprints of the calls that are already in the directory, by name.

    Returns
    -------
    dict[str, CallSource]
        The recordings by call name, in the order of `wavs`.
    """
    # Stems are compared in lower case, because the file system may be case-insensitive.
    stem_counts = Counter([INDEX_STEM, *(wav.stem.lower() for wav in wavs)])
    stored_by_lowercase_name = {name.lower(): fingerprint for name, fingerprint in stored.items()}
    sources = {}
    for wav in wavs:
        stem = replace_surrogates(wav.stem)
        path_digest = compute_digest(str(wav))
        audio_digest = compute_file_digest(wav) if os.access(wav, os.R_OK) else ""
        suffixed_name = f"{stem}-{path_digest[:PATH_DIGEST_LENGTH]}"
        # A stored call is this recording if either its path or its content is unchanged.
        existing = stored_by_lowercase_name.get(stem.lower())
        is_stem_available = existing is None or existing.path == path_digest or existing.audio == audio_digest
        can_use_stem = stem_counts[wav.stem.lower()] == 1 and is_stem_available and suffixed_name not in stored
        name = stem if can_use_stem else suffixed_name
        is_analysed = name in stored and stored[name].audio == audio_digest
        sources[name] = CallSource(wav, path_digest, audio_digest, stored[name].settings if is_analysed else None)
    return sources
