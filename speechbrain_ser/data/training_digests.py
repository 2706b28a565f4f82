"""Salted digests of a model's training audio, with which `evaluate` and `alerts` detect overlap.

The file holds no samples, paths, times or speaker IDs. Its salt differs between models, so the files of two models do
not reveal whether they share training data.
"""

import hmac
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from speechbrain_ser.data.schema import SOURCE_LOCATION_COLUMN
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import read_json, write_json

TRAINING_DIGESTS_FILE = "training_digests.json"
FORMAT_VERSION = 1
DIGEST_BYTES = 8
UNCHECKED_MODEL_NOTE = f"Overlap with the training audio was not checked: the model has no {TRAINING_DIGESTS_FILE}."


def _apply_salt(salt: str, digest: str) -> str:
    return hmac.digest(salt.encode(), digest.encode(), "sha256")[:DIGEST_BYTES].hex()


@dataclass(frozen=True)
class TrainingDigests:
    """The audio that a model was trained or validated on.

    Arguments
    ---------
    salt : str
        The key of the HMAC that is applied to every digest.
    training_audio : frozenset of str
        Salted digests of each training segment, and of each whole channel that holds one.
    test_segments : frozenset of str
        Salted digests of the fold's test segments on those channels, as in a mono call with two speakers. If a
        training row has the same audio, as rows of text without times may, the digest also covers the row's `ID`.
    unknown_segment_count : int
        The number of training segments whose audio was not available.
    start : TrainingDigests or None
        The digests of the model that training started from, under their own salt.
    has_unknown_start : bool
        Whether training started from a model that has no digests.
    """

    salt: str
    training_audio: frozenset[str]
    test_segments: frozenset[str]
    unknown_segment_count: int
    start: TrainingDigests | None = None
    has_unknown_start: bool = False

    @classmethod
    def from_segments(cls, training: pd.DataFrame, test: pd.DataFrame, salt: str) -> Self:
        """Build the digests of one model.

        Arguments
        ---------
        training : pandas.DataFrame
            `audio_digest` and `channel_digests` of the training and validation segments.
        test : pandas.DataFrame
            The same columns, and `ID`, for the test segments of the model's fold.
        salt : str
            A value that is specific to the model.

        Returns
        -------
        TrainingDigests
            The salted digests.
        """
        channels = {digest for digests in training["channel_digests"] for digest in digests.split()}
        training_audio = (channels | set(training["audio_digest"])) - {""}
        test_segments = set()
        for segment_id, audio_digest, channel_digests in test[["ID", "audio_digest", "channel_digests"]].to_numpy():
            if audio_digest in training_audio:
                test_segments.add(f"{audio_digest} {segment_id}")
            elif not training_audio.isdisjoint(channel_digests.split()):
                test_segments.add(audio_digest)
        return cls(
            salt=salt,
            training_audio=frozenset(_apply_salt(salt, digest) for digest in training_audio),
            test_segments=frozenset(_apply_salt(salt, digest) for digest in test_segments),
            unknown_segment_count=int((training["audio_digest"] == "").sum()),
        )

    @classmethod
    def load(cls, model_directory: Path) -> Self | None:
        """Read a model's digests.

        Arguments
        ---------
        model_directory : Path
            The model's directory.

        Returns
        -------
        TrainingDigests or None
            None if the model has no such file.
        """
        path = model_directory / TRAINING_DIGESTS_FILE
        if not path.exists():
            return None
        try:
            return cls._from_json(read_json(path, FORMAT_VERSION))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from error

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        start = content.get("start")
        return cls(
            salt=str(content["salt"]),
            training_audio=frozenset(content["training_audio"]),
            test_segments=frozenset(content["test_segments"]),
            unknown_segment_count=int(content["unknown_segment_count"]),
            start=None if start is None else cls._from_json(start),
            has_unknown_start="start" in content and start is None,
        )

    def _to_json(self) -> dict[str, Any]:
        content: dict[str, Any] = {
            "salt": self.salt,
            "unknown_segment_count": self.unknown_segment_count,
            "training_audio": sorted(self.training_audio),
            "test_segments": sorted(self.test_segments),
        }
        if self.start or self.has_unknown_start:
            content["start"] = self.start._to_json() if self.start else None
        return content

    def with_start(self, start_directory: Path) -> Self:
        """Return a copy that includes the digests of the model in `start_directory`, which training started from."""
        start = TrainingDigests.load(start_directory)
        return replace(self, start=start, has_unknown_start=start is None)

    def save(self, model_directory: Path) -> None:
        """Write the digests into `model_directory`, sorted so that their order reveals nothing."""
        write_json(model_directory / TRAINING_DIGESTS_FILE, {"format_version": FORMAT_VERSION} | self._to_json())

    @property
    def has_training_audio(self) -> bool:
        """Whether there is any digest to compare with, of this model or of its start."""
        return bool(self.training_audio or (self.start and self.start.has_training_audio))

    def contains_any(self, digests: Collection[str]) -> bool:
        """Return whether one of the unsalted `digests` is that of a training segment or channel."""
        return self._contains_own(digests) or bool(self.start and self.start.contains_any(digests))

    def _contains_own(self, digests: Iterable[str]) -> bool:
        return any(_apply_salt(self.salt, digest) in self.training_audio for digest in digests)

    def _describe_overlap(self, segment_id: str, audio_digest: str, channel_digests: str) -> str | None:
        """Return the part of a segment's audio that this model or its start was trained on, or None."""
        test_keys = (audio_digest, f"{audio_digest} {segment_id}")
        if not any(_apply_salt(self.salt, key) in self.test_segments for key in test_keys):
            if self._contains_own([audio_digest]):
                return "segment"
            if self._contains_own(channel_digests.split()):
                return "recording channel"
        return self.start._describe_overlap(segment_id, audio_digest, channel_digests) if self.start else None

    def find_overlap(self, segments: pd.DataFrame) -> list[str]:
        """List the segments that overlap the training audio.

        Arguments
        ---------
        segments : pandas.DataFrame
            With `ID`, `SOURCE_LOCATION_COLUMN`, `audio_digest` and `channel_digests`.

        Returns
        -------
        list of str
            One message for each overlapping segment, which names its row.
        """
        errors = []
        rows = segments[["ID", SOURCE_LOCATION_COLUMN, "audio_digest", "channel_digests"]].to_numpy()
        for segment_id, location, audio_digest, channel_digests in rows:
            if audio_part := self._describe_overlap(segment_id, audio_digest, channel_digests):
                errors.append(f"{location}: the model was trained on this {audio_part}")
        return errors

    def get_notes(self) -> list[str]:
        """Return the report's notes on training audio that cannot be checked."""
        notes = self.start.get_notes() if self.start else []
        if self.has_unknown_start:
            notes.append("Overlap was not checked against the training audio of the model that this one started from.")
        if self.unknown_segment_count:
            notes.append(
                f"Overlap was not checked against {self.unknown_segment_count:,} training segments, for which the "
                "model has no audio digest."
            )
        return notes
