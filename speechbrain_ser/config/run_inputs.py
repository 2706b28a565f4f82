"""The keys of a run's input digests: `inputs` in `run.json`, and `data_digests` in `metrics.json`.

The keys are stored, so they never change. Messages use `describe_input`.
"""

from collections.abc import Mapping

SEGMENT_IDS = "segment_ids"
LABELS = "labels"
SPEAKERS = "speakers"
SOURCES = "sources"
AUDIO = "audio"
TRANSCRIPTS = "transcripts"
VOTES = "votes"
FOLDS = "folds"
BRAIN_COLUMNS = "brain_columns"  # only for a recipe that sets `brain`
ASR_WEIGHTS = "asr_weights"
MEMBER_RUNS = "member_runs"
PRETRAINED_MODEL = "pretrained_model"
RANDOM_SAMPLE = "random_sample"
PACKAGE_CODE = "package_code"

# Only `migrations` produces these keys. Their digests are comparable among runs of earlier formats only.
LEGACY_AUDIO = "legacy_audio"
LEGACY_MEMBER_RUNS = "legacy_member_runs"
LEGACY_PACKAGE_CODE = "legacy_package_code"

_ENCODER_WEIGHTS_PREFIX = "encoder_weights:"
_USER_CODE_PREFIX = "user_code:"
_DESCRIPTIONS = {
    SEGMENT_IDS: "segment IDs",
    SOURCES: "sources and their weights",
    VOTES: "annotators' votes, or their audio",
    BRAIN_COLUMNS: "columns that the Brain can read",
    ASR_WEIGHTS: "weights of the ASR model",
    MEMBER_RUNS: "member runs",
    PRETRAINED_MODEL: "files of pretrained_model",
    RANDOM_SAMPLE: "rows of the random sample",
    PACKAGE_CODE: "code of speechbrain_ser",
}


def format_encoder_weights_key(encoder_number: int) -> str:
    """Return the key of the revision of the pretrained encoder `encoder_number`, counted from 1."""
    return f"{_ENCODER_WEIGHTS_PREFIX}{encoder_number}"


def format_user_code_key(module_path: str) -> str:
    """Return the key of the digest of a user's source file; `module_path` is relative to its import root."""
    return f"{_USER_CODE_PREFIX}{module_path}"


def is_code_key(key: str) -> bool:
    """Check whether `key` holds a digest of source code, from the package or from the user."""
    return key == PACKAGE_CODE or key.startswith(_USER_CODE_PREFIX)


def describe_input(key: str) -> str:
    """Return the noun phrase for `key` that messages use, such as "segment IDs"."""
    if key.startswith(_ENCODER_WEIGHTS_PREFIX):
        return f"weights of encoder {key.removeprefix(_ENCODER_WEIGHTS_PREFIX)}"
    if key.startswith(_USER_CODE_PREFIX):
        return f"source of {key.removeprefix(_USER_CODE_PREFIX)}"
    return _DESCRIPTIONS.get(key, key)


def has_different_audio(first_digests: Mapping[str, str], second_digests: Mapping[str, str]) -> bool:
    """Check whether `first_digests` and `second_digests` hold comparable audio digests that differ."""
    for key in (AUDIO, LEGACY_AUDIO):
        if first_digests.get(key) and second_digests.get(key):
            return first_digests[key] != second_digests[key]
    return False
