"""The roles and speaker names that a user specifies with `--people` and `--role_channels`."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from speechbrain_ser.analysis.schema import CallAnalysis
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.config.settings import TableSettings
from speechbrain_ser.data.parsing import parse_channel
from speechbrain_ser.data.row_errors import list_row_errors, parse_column, record_row_error
from speechbrain_ser.data.schema import ERROR_COLUMN, SOURCE_LOCATION_COLUMN
from speechbrain_ser.data.segments import get_text_column, read_cells, require_columns
from speechbrain_ser.data.speakers import ROLES
from speechbrain_ser.errors import InputError, raise_if_errors
from speechbrain_ser.storage.tables import normalize_name

logger = logging.getLogger(__name__)

OVERRIDE_COLUMNS = ["call", "voice", "channel", "role", "speaker", "agent"]
OPPOSITE_ROLES = {"agent": "caller", "caller": "agent"}


@dataclass(frozen=True)
class OverrideRow:
    """One row of the `--people` table. Empty cells are None or "".

    Attributes
    ----------
    location : str
        The row number, for error messages.
    voice : int or None
        Selects a local speaker by index.
    channel : int or None
        Selects a local speaker by channel, if `voice` is None.
    role : str
        Role of the selected speaker. Without `voice` and `channel`, it selects the speaker to name.
    speaker : str
        Name of the selected speaker.
    agent : str
        Name of every speaker of the call whose role is "agent".
    """

    location: str
    voice: int | None
    channel: int | None
    role: str
    speaker: str
    agent: str

    def find_voices(self, segments: Sequence[Segment]) -> set[int]:
        """Return the local speakers in `segments` that `voice` or `channel` selects."""
        if self.voice is not None:
            return {segment.voice for segment in segments if segment.voice == self.voice}
        return {segment.voice for segment in segments if segment.channel == self.channel}

    def find_named_voices(self, segments: Sequence[Segment]) -> set[int]:
        """Return the local speakers in `segments` that `speaker` refers to."""
        if self.voice is None and self.channel is None:
            return {segment.voice for segment in segments if segment.role == self.role}
        return self.find_voices(segments)


def _parse_voice(text: str) -> float:
    if text and not (text.removesuffix(".0").isdecimal() and float(text) > 0):
        raise ValueError("is not a voice: use its index, from 1")
    return float(text or "nan")


def _parse_cells(path: Path) -> pd.DataFrame:
    """Read the table at `path`, and record the errors of individual rows in it."""
    cells = read_cells(path, TableSettings(), OVERRIDE_COLUMNS)
    require_columns(cells, path, ["call"] if {"role", "speaker"} & set(cells) else ["call", "agent"])
    table = pd.DataFrame({column: get_text_column(cells, column) for column in OVERRIDE_COLUMNS}, dtype=object)
    table[SOURCE_LOCATION_COLUMN] = [f"row {row_number}" for row_number in cells.index]
    table[ERROR_COLUMN] = ""
    table["voice"] = parse_column(table, "voice", _parse_voice).astype(float)
    table["channel"] = parse_column(table, "channel", parse_channel).astype(float)
    raw_roles = table["role"]
    table["role"] = raw_roles.map(normalize_name).map(ROLES | {"": ""})
    record_row_error(table, table["call"] == "", "call is empty")
    record_row_error(table, table["role"].isna(), "role '" + raw_roles + "' is neither agent nor caller")
    # With both a role and a speaker, the role selects the local speaker.
    needs_selector = (table["role"] == "").ne(table["speaker"] == "")
    record_row_error(table, needs_selector & ~_has_selector(table), "give the voice or the channel")
    return table


def _has_selector(table: pd.DataFrame) -> pd.Series:
    return table[["voice", "channel"]].notna().any(axis=1)


def _record_conflicts(table: pd.DataFrame, column: str, key_columns: Sequence[str], is_applicable: pd.Series) -> None:
    """Record an error for each applicable row whose `column` differs from an earlier row's with equal `key_columns`."""
    rows = table[(table[column] != "") & table["call"].notna() & is_applicable]
    first_values = rows.groupby(list(key_columns), dropna=False)[column].transform("first")
    is_conflicting = table.index.isin(rows.index[rows[column] != first_values])
    record_row_error(table, is_conflicting, f"an earlier row gives another {column}")


def _read_override_rows(path: Path, wavs_by_call: Mapping[str, Path]) -> dict[str, list[OverrideRow]]:
    """Read and validate the table at `path`. Return its rows by call name."""
    table = _parse_cells(path)
    call_names = {}
    for call_name, wav in wavs_by_call.items():
        call_names[normalize_name(wav.name)] = call_name
        call_names[normalize_name(call_name)] = call_name
    call_names |= {call_name: call_name for call_name in wavs_by_call}
    table["call"] = table["call"].map(normalize_name).map(call_names)
    _record_conflicts(table, "role", ["call", "voice", "channel"], _has_selector(table))
    _record_conflicts(table, "speaker", ["call", "voice", "channel"], _has_selector(table))
    _record_conflicts(table, "agent", ["call"], table["call"].notna())
    raise_if_errors(path, list_row_errors(table))

    if table["call"].isna().all():
        raise InputError(f"{path}: its call column names none of these calls, such as '{next(iter(wavs_by_call))}'.")
    unknown_locations = table[SOURCE_LOCATION_COLUMN][table["call"].isna()].tolist()
    if unknown_locations:
        logger.warning(
            "%s: %d rows, starting at %s, name a call that is not among the inputs.",
            path,
            len(unknown_locations),
            unknown_locations[0],
        )

    rows_by_call = defaultdict(list)
    for cells in table.dropna(subset="call").to_dict("records"):
        row = OverrideRow(
            location=cells[SOURCE_LOCATION_COLUMN],
            voice=None if pd.isna(cells["voice"]) else int(cells["voice"]),
            channel=None if pd.isna(cells["channel"]) else int(cells["channel"]),
            role=cells["role"],
            speaker=cells["speaker"],
            agent=cells["agent"],
        )
        rows_by_call[cells["call"]].append(row)
    return dict(rows_by_call)


def _parse_role_channels(role_channels: Mapping[str, str]) -> dict[float | None, str]:
    """Invert `role_channels` to a role for each channel index."""
    error = InputError(
        f"--role_channels must give the agent and the caller distinct channels, as in '{{caller: 0, agent: 1}}', "
        f"not {dict(role_channels)}."
    )
    try:
        roles_by_channel: dict[float | None, str] = {
            parse_channel(channel): ROLES[role] for role, channel in role_channels.items()
        }
    except KeyError, ValueError:
        raise error from None
    if len(roles_by_channel) < len(role_channels):
        raise error
    return roles_by_channel


class SpeakerOverrides:
    """User-specified roles and speaker names, which take precedence over inferred ones.

    Arguments
    ---------
    table_path : Path or None
        The `--people` table. It may identify a call by its name or by the file name of its recording.
    role_channels : Mapping[str, str]
        The channel of each role. It applies to calls that have one speaker per channel.
    wavs_by_call : Mapping[str, Path]
        The recording of each call, by call name.
    """

    def __init__(
        self, table_path: Path | None, role_channels: Mapping[str, str], wavs_by_call: Mapping[str, Path]
    ) -> None:
        self._roles_by_channel = _parse_role_channels(role_channels)
        self._table_path = table_path
        self._rows_by_call = _read_override_rows(table_path, wavs_by_call) if table_path else {}

    @property
    def call_names(self) -> list[str]:
        """The calls that the table has rows for."""
        return list(self._rows_by_call)

    def apply_to_segments(self, call_name: str, segments: Sequence[Segment]) -> list[Segment]:
        """Return the `segments` of `call_name` with the specified roles and speaker names."""
        rows = self._rows_by_call.get(call_name, [])
        roles = self._resolve_roles(rows, segments)
        segments = [
            replace(segment, role=roles[segment.voice], role_guessed=False) if segment.voice in roles else segment
            for segment in segments
        ]
        names = self._resolve_names(rows, segments)
        return [replace(segment, speaker=names.get(segment.voice, segment.speaker)) for segment in segments]

    def _resolve_roles(self, rows: Sequence[OverrideRow], segments: Sequence[Segment]) -> dict[int, str]:
        """Return the role of each local speaker for whom the user specified or implied one."""
        channels_by_voice = {segment.voice: segment.channel for segment in segments}
        roles = {}
        if len(set(channels_by_voice.values())) == len(channels_by_voice):
            for voice, channel in channels_by_voice.items():
                if channel in self._roles_by_channel:
                    roles[voice] = self._roles_by_channel[channel]
        for row in rows:
            voices = row.find_voices(segments)
            if row.role and len(voices) == 1:
                roles[voices.pop()] = row.role
        # In a call with two speakers, one role implies the other.
        if channels_by_voice.keys() <= {1, 2} and len(roles) == 1:
            (specified_role,) = roles.values()
            for voice in channels_by_voice:
                roles.setdefault(voice, OPPOSITE_ROLES[specified_role])
        return roles

    @staticmethod
    def _resolve_names(rows: Sequence[OverrideRow], segments: Sequence[Segment]) -> dict[int, str]:
        """Return the name of each local speaker whom `rows` name. A later row takes precedence."""
        names: dict[int, str] = {}
        for row in rows:
            if row.agent:
                names |= {segment.voice: row.agent for segment in segments if segment.role == "agent"}
            voices = row.find_named_voices(segments)
            if row.speaker and len(voices) == 1:
                names[voices.pop()] = row.speaker
        return names

    def check_rows_match(self, analyses: Iterable[CallAnalysis]) -> None:
        """Raise InputError for the rows that select an absent speaker, or several speakers, in `analyses`."""
        errors = []
        for analysis in analyses:
            if not analysis.segments:
                continue
            for row in self._rows_by_call.get(analysis.name, []):
                voice_count = len(row.find_voices(analysis.segments))
                if voice_count > 1 or (voice_count == 0 and row.voice is not None):
                    errors.append(
                        f"{row.location} fits {voice_count} voices of {analysis.name}. "
                        "Set `voice` to the index of one speaker."
                    )
        raise_if_errors(self._table_path, errors)
