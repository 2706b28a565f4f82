"""IEMOCAP: five sessions of two English-speaking actors. Busso et al., 2008."""

import re
from functools import partial
from pathlib import Path

import pandas as pd

from speechbrain_ser.audio.discovery import find_audio_files
from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.corpus import from_rows, require_data_directory
from speechbrain_ser.data.corpus import SESSION_TABLE, Corpus, CorpusTable
from speechbrain_ser.data.folds import make_speaker_folds
from speechbrain_ser.errors import InputError

LABELS = {
    "ang": "anger",
    "hap": "happy",
    "neu": "neutral",
    "sad": "sadness",
    "exc": "excited",
    "fru": "frustration",
    "sur": "surprise",
    "fea": "fear",
    "dis": "disgust",
    "oth": "other",
    "xxx": "no agreement",
}
SEXES = {"F": "female", "M": "male"}
SESSIONS = range(1, 6)
EXPECTED_TURN_COUNTS = {  # per session, in the official release
    "anger": (229, 137, 240, 327, 170),
    "happy": (135, 117, 135, 65, 143),
    "neutral": (384, 362, 320, 258, 384),
    "sadness": (194, 197, 305, 143, 245),
    "excited": (143, 210, 151, 238, 299),
}
RATING_COLUMNS = ("valence", "arousal", "dominance")  # the release's V, A and D, each averaged over its annotators

# The speaker's sex is in the last field of a turn ID. The letter in "Ses01F" identifies who wore the motion markers.
_EVALUATION_PATTERN = re.compile(
    r"^\[([\d.]+) - [\d.]+\]\s+((Ses0\d[FM]_\w+)_([FM])\d+)\s+(\w+)(?:[ \t]+\[(.*), *(.*), *(.*)\])?", re.MULTILINE
)
_TRANSCRIPT_PATTERN = re.compile(r"^(Ses\w+) \[[^\]]*\]:(.*)$", re.MULTILINE)


def read(settings: DataSettings) -> Corpus:
    """Read IEMOCAP from `settings.data_folder`, which holds the sessions directly or in one subdirectory."""
    data_directory = require_data_directory(settings)
    nested_sessions = sorted(data_directory.glob("*/Session1"))
    release_directory = nested_sessions[0].parent if nested_sessions else data_directory
    rows = []
    for session in SESSIONS:
        rows += _read_session(release_directory / f"Session{session}", session)
    if not rows:
        raise InputError(f"data_folder: {data_directory} holds no Session1/dialog/EmoEvaluation/*.txt.")
    segments = from_rows(rows)

    turn_counts = pd.crosstab(segments["label"], segments["session"])
    turn_counts = turn_counts.reindex(index=list(EXPECTED_TURN_COUNTS), columns=SESSIONS, fill_value=0)
    notes = _describe_count_mismatches(turn_counts)
    if untranscribed_count := int((~segments["transcribed"]).sum()):
        notes.append(f"{untranscribed_count} turns have no line in dialog/transcriptions, and get an empty transcript.")
    session_table = turn_counts.rename(columns="Session {}".format).rename_axis(columns=None).reset_index()
    return Corpus(
        "IEMOCAP",
        data_directory,
        segments,
        protocol=f"{settings.number_of_folds} folds: four sessions train, one speaker validates, one is tested",
        make_folds=partial(make_speaker_folds, held_out_speakers=_list_held_out_speakers(settings.number_of_folds)),
        notes=notes,
        tables={SESSION_TABLE: CorpusTable("Turns by class and session", session_table)},
    )


def _find_matches(pattern: re.Pattern[str], directory: Path) -> list[tuple[str, ...]]:
    """Return the groups of every match of `pattern` in the dialogue files of `directory`."""
    matches = []
    for path in sorted(directory.glob("Ses*.txt")):
        matches += pattern.findall(path.read_text("utf-8-sig", errors="replace"))
    return matches


def _read_session(session_directory: Path, session: int) -> list[dict[str, object]]:
    """Return one row per annotated turn in `session_directory`."""
    transcripts = {}
    for turn_id, text in _find_matches(_TRANSCRIPT_PATTERN, session_directory / "dialog" / "transcriptions"):
        transcripts[turn_id] = text.strip()
    wav_directory = session_directory / "sentences" / "wav"
    wav_paths = {path.stem: path for path in find_audio_files(wav_directory)}
    evaluations = _find_matches(_EVALUATION_PATTERN, session_directory / "dialog" / "EmoEvaluation")
    return [
        {
            "ID": turn_id,
            "wav": str(wav_paths.get(turn_id, wav_directory / dialogue / f"{turn_id}.wav")),
            "speaker": f"Ses0{session}{sex}",
            "label": LABELS.get(label, label),
            "text": transcripts.get(turn_id, ""),
            "call": dialogue,
            "turn": start,
            "sex": SEXES[sex],
            "session": session,
            "transcribed": turn_id in transcripts,
            **dict(zip(RATING_COLUMNS, ratings, strict=True)),
        }
        for start, turn_id, dialogue, sex, label, *ratings in evaluations
    ]


def _describe_count_mismatches(turn_counts: pd.DataFrame) -> list[str]:
    """Return a note per cell of `turn_counts` (class by session) that differs from the official release."""
    notes = []
    for label, expected_counts in EXPECTED_TURN_COUNTS.items():
        for session, expected_count in zip(SESSIONS, expected_counts, strict=True):
            actual_count = turn_counts.loc[label, session]
            if actual_count != expected_count:
                notes.append(f"Session {session} has {actual_count} {label} turns; the release has {expected_count}.")
    return notes


def _list_held_out_speakers(fold_count: int) -> list[tuple[list[str], list[str]]]:
    """Return the (validation speakers, test speakers) of each fold: the two speakers of one session.

    Folds 1 to 5 test the woman in odd sessions and the man in even ones. Folds 6 to 10 swap the two speakers.
    """
    if fold_count not in (5, 10):
        raise InputError(
            f"number_of_folds: IEMOCAP has 5 folds (the paper's) or 10 (every speaker is tested), not {fold_count}."
        )
    speaker_pairs = []
    for session in SESSIONS:
        female = [f"Ses0{session}F"]
        male = [f"Ses0{session}M"]
        speaker_pairs.append((male, female) if session % 2 else (female, male))
    if fold_count == 10:
        speaker_pairs += [(test_speakers, valid_speakers) for valid_speakers, test_speakers in speaker_pairs]
    return speaker_pairs
