"""Shared code for the acted corpora whose file names encode the speaker and the label."""

import re
from collections.abc import Callable, Sequence

from speechbrain_ser.audio.discovery import find_audio_files
from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.corpus import Corpus, from_rows, require_data_directory
from speechbrain_ser.data.schema import SOURCE_LOCATION_COLUMN
from speechbrain_ser.errors import InputError


def read_from_file_names(
    corpus_name: str,
    settings: DataSettings,
    stem_pattern: str,
    parse_stem: Callable[[re.Match[str]], dict[str, str]],
    expected_clip_count: int,
) -> Corpus:
    """Read a corpus with one segment per audio file.

    Arguments
    ---------
    corpus_name : str
        Display name, which is also the name of its directory under `recipes/`.
    settings : DataSettings
        The settings with `data_folder`, which is searched recursively.
    stem_pattern : str
        Regular expression for the stem of a clip's file name. Other files are ignored.
    parse_stem : callable
        Returns the columns of a clip, at least `speaker` and `label`, from the match.
    expected_clip_count : int
        Number of clips in the official release. Any other count produces a note.

    Returns
    -------
    Corpus
        The clips, with their stems as IDs.
    """
    data_directory = require_data_directory(settings)
    audio_paths = find_audio_files(data_directory)
    rows = []
    for path in audio_paths:
        if match := re.fullmatch(stem_pattern, path.stem):
            location = str(path.relative_to(data_directory))
            rows.append({"ID": path.stem, "wav": str(path), SOURCE_LOCATION_COLUMN: location, **parse_stem(match)})
    if not rows:
        raise InputError(
            f"data_folder: {data_directory} holds no {corpus_name} audio. See recipes/{corpus_name}/README.md."
        )

    notes = []
    if len(rows) != expected_clip_count:
        notes.append(f"Found {len(rows):,} clips; the release of {corpus_name} has {expected_clip_count:,}.")
    if ignored_count := len(audio_paths) - len(rows):
        notes.append(f"Ignored {ignored_count} audio files that are not named like {corpus_name}'s.")
    return Corpus(corpus_name, data_directory, from_rows(rows), notes=notes)


def apply_emobox_folds(corpus: Corpus, test_speakers: Sequence[str], fold_count: int) -> None:
    """Assign the folds of the EmoBox benchmark, unless another number of folds is requested.

    Arguments
    ---------
    corpus : Corpus
        Receives the `fold` column and the protocol.
    test_speakers : sequence of str
        The space-separated test speakers of each fold.
    fold_count : int
        The `number_of_folds` setting.
    """
    if fold_count != len(test_speakers):
        return
    fold_by_speaker = {}
    for fold_number, speakers in enumerate(test_speakers, 1):
        for speaker in speakers.split():
            fold_by_speaker[speaker] = str(fold_number)
    corpus.segments["fold"] = corpus.segments["speaker"].map(fold_by_speaker).fillna("")
    corpus.protocol = f"EmoBox's {fold_count} speaker-independent folds"


def get_actor_sex(actor_id: str) -> str:
    """Return the sex of `actor_id` in CaFE or RAVDESS, where odd numbers are male."""
    return "male" if int(actor_id) % 2 else "female"
