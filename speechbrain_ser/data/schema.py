"""The columns of a segment table, each declared once.

A segment table is a `pandas.DataFrame` with one row per segment. Empty text cells hold "", and empty `start`, `stop`
and `channel` cells hold NaN. `label` has four states:

- a class name;
- "" if the annotators disagree or the label is missing;
- None if the row is excluded, and serves only as dialogue context;
- `REGRESSION_LABEL` if the row has regression targets instead of a class.
"""

from dataclasses import dataclass

from speechbrain_ser.storage.tables import normalize_header

ERROR_COLUMN = "problem"
SOURCE_LOCATION_COLUMN = "origin"
TIME_HINT_COLUMN = "time_hint"
MANIFEST_GROUP_COLUMN = "kept_together"

REGRESSION_LABEL = "rated"  # folds and their validation are stratified by label, so regression rows need one too


@dataclass(frozen=True)
class Column:
    """A column with a fixed meaning.

    Arguments
    ---------
    name : str
        The header.
    description : str
        The meaning of the values, with their unit.
    is_input : bool
        Whether the column is read from a user's table.
    in_manifest : bool
        Whether the column is written to manifests.
    aliases : tuple[str, ...]
        Other accepted headers.
    """

    name: str
    description: str
    is_input: bool = False
    in_manifest: bool = False
    aliases: tuple[str, ...] = ()


def _build_time_aliases(*prefixes: str) -> tuple[str, ...]:
    """Return each of `prefixes` with each unit suffix, as normalized headers."""
    suffixes = ("", "time", "s", "sec", "seconds")
    return tuple(prefix + suffix for prefix in prefixes for suffix in suffixes)


# Manifests have their columns in this order.
SCHEMA = (
    Column("ID", "Unique name of the segment.", is_input=True, in_manifest=True),
    Column("duration", "Length of the decoded audio, in seconds.", in_manifest=True),
    Column("wav", "Path of the audio file.", is_input=True, in_manifest=True, aliases=("file",)),
    Column(
        "start",
        "Start time in the file, in seconds.",
        is_input=True,
        in_manifest=True,
        aliases=_build_time_aliases("start", "begin"),
    ),
    Column(
        "stop",
        "End time in the file, in seconds.",
        is_input=True,
        in_manifest=True,
        aliases=_build_time_aliases("stop", "end"),
    ),
    Column("channel", "Channel index from 0, or left, right or mix.", is_input=True, in_manifest=True),
    Column("speaker", "Speaker ID.", is_input=True, in_manifest=True),
    Column("label", "Emotion class.", is_input=True, in_manifest=True),
    Column("text", "Manual transcript.", is_input=True, in_manifest=True, aliases=("manual_text", "transcript")),
    Column("asr_text", "Automatic transcript.", is_input=True, in_manifest=True, aliases=("automatic_text",)),
    Column("context", "Transcripts of the preceding turns.", is_input=True, in_manifest=True),
    Column("call", "ID of the call or dialogue.", is_input=True, in_manifest=True),
    Column("turn", "Sort key of the turn within its call.", is_input=True, in_manifest=True),
    Column("role", "Role of the speaker: agent or caller.", is_input=True, in_manifest=True),
    Column("agent", "ID of the call's agent.", is_input=True, in_manifest=True),
    Column("sex", "Sex of the speaker.", is_input=True, in_manifest=True),
    Column("split", "Predefined split: train, valid or test.", is_input=True),
    Column("fold", "Number of the predefined fold that tests the segment.", is_input=True),
    Column(MANIFEST_GROUP_COLUMN, "The `group` column, if it differs from `speaker`.", in_manifest=True),
    Column("source", "Name of the entry of `sources` that holds the segment.", in_manifest=True),
    Column("weight", "Sample weight of that source.", in_manifest=True),
    Column("votes", "Annotators' vote count per label, as JSON.", in_manifest=True),
    Column("data", '"synthetic" for generated data.', is_input=True, in_manifest=True),
    # Added while a table is read and validated.
    Column(SOURCE_LOCATION_COLUMN, 'Location of the row in its source, such as "row 3", for messages.'),
    Column(ERROR_COLUMN, "First validation error of the row; empty for a valid row."),
    Column(TIME_HINT_COLUMN, "Text that is appended to an error about the row's times."),
    Column("row", "Index of the segment in `Corpus.segments`."),
    Column("group", "ID of the set of rows that must stay in one split; by default the speaker."),
    Column("variant", "Index among the manifest rows that have the same ID and different content."),
    Column("audio_digest", "Digest of the segment's samples."),
    Column("channel_digests", "Space-separated digests of the channels that contain the segment."),
    # Added by statistics, predictions and learning curves.
    Column("words", "Tokens of the manual transcript."),
    Column("share", "Fraction of the training set at a point of a learning curve."),
    Column("labelled", "Number of training segments at that point."),
    Column("ci95", "95% confidence interval of the metric at that point."),
    Column("error", "Reason why a prediction failed."),
    Column("note", "Reason why a segment has no prediction."),
)

SCHEMA_COLUMNS = tuple(column.name for column in SCHEMA)
INPUT_COLUMNS = tuple(column.name for column in SCHEMA if column.is_input)
MANIFEST_COLUMNS = tuple(column.name for column in SCHEMA if column.in_manifest)
COLUMN_ALIASES = {alias: column.name for column in SCHEMA for alias in column.aliases}

DIAGNOSTIC_COLUMNS = (SOURCE_LOCATION_COLUMN, ERROR_COLUMN, TIME_HINT_COLUMN)
DIGEST_COLUMNS = ("audio_digest", "channel_digests")
LOCATION_COLUMNS = ("wav", "channel", "start", "stop")
SELECTION_COLUMNS = ("ID", *LOCATION_COLUMNS, "speaker", "call", "role", "text")  # of segments sent to annotators

_PREDICTION_PREFIXES = ("p_", "predicted")


def is_reserved_column(name: str) -> bool:
    """Check whether `name` collides with a column of `SCHEMA`, an alias or a prediction column."""
    reserved_names = [*SCHEMA_COLUMNS, *COLUMN_ALIASES]
    return normalize_header(name) in map(normalize_header, reserved_names) or name.startswith(_PREDICTION_PREFIXES)
