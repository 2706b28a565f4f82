"""RESD: 1,396 Russian clips from 50 improvised dialogues, with transcripts. doi:10.57967/hf/1272."""

from pathlib import PurePosixPath

from speechbrain_ser.audio.discovery import find_audio_files
from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora.corpus import Corpus, from_rows, require_data_directory
from speechbrain_ser.data.schema import SOURCE_LOCATION_COLUMN
from speechbrain_ser.data.segments import require_columns
from speechbrain_ser.storage.tables import read_table

TABLE_COLUMNS = ["name", "path", "emotion", "text"]


def read(settings: DataSettings) -> Corpus:
    """Read RESD from `settings.data_folder`, pooling its official train and test sets."""
    data_directory = require_data_directory(settings)
    # The audio files may have another extension than the one in the tables.
    paths_without_suffix = {path.with_suffix(""): path for path in find_audio_files(data_directory)}
    rows = []
    for split in ("train", "test"):
        table_path = data_directory / f"{split}.csv"
        table = read_table(table_path, TABLE_COLUMNS, encoding=settings.encoding)
        require_columns(table, table_path, TABLE_COLUMNS)
        for row_number, name, relative_path, emotion, text in table[TABLE_COLUMNS].itertuples():
            wav = data_directory / split / relative_path
            rows.append(
                {
                    "ID": name,
                    "wav": str(paths_without_suffix.get(wav.with_suffix(""), wav)),
                    "speaker": str(PurePosixPath(relative_path).parent),
                    "label": emotion,
                    "text": text,
                    SOURCE_LOCATION_COLUMN: f"{table_path.name} row {row_number}",
                }
            )
    return Corpus(
        "RESD",
        data_directory,
        from_rows(rows),
        protocol=f"{settings.number_of_folds} folds by dialogue, from the official train and test sets pooled",
        notes=["RESD has no speaker ids, so a 'speaker' here is a dialogue. Actors may recur across folds."],
    )
