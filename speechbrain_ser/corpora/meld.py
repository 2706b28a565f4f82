"""MELD: 13,708 English utterances from a television series, 7 classes. Poria et al., ACL 2019."""

from pathlib import Path

from speechbrain_ser.audio.discovery import find_audio_files
from speechbrain_ser.audio.recording import MIX_CHANNELS
from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.corpus import Corpus, from_rows, require_data_directory
from speechbrain_ser.data.schema import SOURCE_LOCATION_COLUMN
from speechbrain_ser.data.segments import require_columns
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.tables import read_table

TABLE_COLUMNS = ["Utterance", "Speaker", "Emotion", "Dialogue_ID", "Utterance_ID"]
CLIP_DIRECTORIES = {"train": "train_splits", "dev": "dev_splits_complete", "test": "output_repeated_splits_test"}
CORRECTED_CLIP_PREFIX = "final_videos_test"
BROKEN_CLIP_IDS = ("train_dia125_utt3", "dev_dia110_utt7")  # corrupt and missing in the release, respectively


def _index_clips(data_directory: Path) -> dict[tuple[str, str], Path]:
    """Return the audio files under `data_directory` by (directory name, clip name)."""
    audio_paths = find_audio_files(data_directory)
    clip_paths = {(path.parent.name, path.stem): path for path in audio_paths}
    # If the test archive has both versions, the unprefixed one is a longer clip that adjacent utterances share.
    for path in audio_paths:
        if path.stem.startswith(CORRECTED_CLIP_PREFIX):
            clip_paths[path.parent.name, path.stem.removeprefix(CORRECTED_CLIP_PREFIX)] = path
    return clip_paths


def read(settings: DataSettings) -> Corpus:
    """Read MELD from `settings.data_folder`, with its official split. Manual transcripts alone need no clips."""
    data_directory = require_data_directory(settings)
    clip_paths = _index_clips(data_directory)
    rows = []
    for split, clip_directory in CLIP_DIRECTORIES.items():
        table_path = data_directory / f"{split}_sent_emo.csv"
        table = read_table(table_path, TABLE_COLUMNS, encoding=settings.encoding)
        require_columns(table, table_path, TABLE_COLUMNS)
        for row_number, text, speaker, emotion, dialogue, turn in table[TABLE_COLUMNS].itertuples():
            clip_name = f"dia{dialogue}_utt{turn}"
            default_path = data_directory / clip_directory / f"{clip_name}.mp4"
            rows.append(
                {
                    "ID": f"{split}_{clip_name}",  # the release's IDs restart in each split
                    "wav": str(clip_paths.get((clip_directory, clip_name), default_path)),
                    "channel": MIX_CHANNELS,
                    "speaker": speaker,
                    "label": emotion,
                    "text": text,
                    "call": f"{split}_dia{dialogue}",
                    "turn": turn,
                    "split": split,
                    SOURCE_LOCATION_COLUMN: f"{table_path.name} row {row_number}",
                }
            )
    corpus = Corpus("MELD", data_directory, from_rows(rows), protocol="the official split")
    if "speech" in settings.modalities or settings.transcripts == "automatic":
        if not clip_paths:
            raise InputError(f"data_folder: {data_directory} holds no MELD clips. See recipes/MELD/README.md.")
        corpus.segments.loc[corpus.segments["ID"].isin(BROKEN_CLIP_IDS), "label"] = None
        corpus.notes.append(f"Left out {' and '.join(BROKEN_CLIP_IDS)}, whose clips are broken in the release.")
    return corpus
