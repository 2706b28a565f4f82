"""The errors of audio files and segments. Callers select behaviour by class, never by message text."""

from speechbrain_ser.errors import InputError


class AudioError(InputError):
    """A recording, or one segment of it, cannot be used."""


class DecodingError(AudioError):
    """FFmpeg cannot identify the format of a file, or cannot decode its packets."""


class SegmentOutOfRangeError(AudioError):
    """The start or stop time of a segment is outside its recording."""


class TooLongError(AudioError):
    """A recording or a segment exceeds a limit on its length."""


class SegmentTooLongError(TooLongError):
    """The duration exceeds the limit in seconds that the caller passed."""


class TooManySamplesError(TooLongError):
    """A recording that is decoded in memory exceeds the limit on its sample count."""
