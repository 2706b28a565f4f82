"""Downloading the corpora that are published as one zip archive."""

import zipfile
from pathlib import Path

from speechbrain_ser.audio.discovery import find_audio_files
from speechbrain_ser.errors import InputError
from speechbrain_ser.storage.atomic import atomic_write

USER_AGENT = "speechbrain-ser"  # Zenodo has blocked the default, python-requests
ARCHIVES = {  # corpus name: (URL, checksum)
    "EmoDB": ("https://zenodo.org/records/7447302/files/emodb.zip", "md5:9d21362dbc5676ef3ab4745d83ced0db"),
    "RAVDESS": (
        "https://zenodo.org/record/1188976/files/Audio_Speech_Actors_01-24.zip",
        "md5:bc696df654c87fed845eb13823edef8a",
    ),
}


def download_corpus(corpus_name: str, data_directory: Path | None) -> None:
    """Download `corpus_name` and extract it under `data_directory`, unless that directory already holds audio."""
    if corpus_name not in ARCHIVES:
        raise InputError(
            f"download: only {' and '.join(ARCHIVES)} can be fetched. See recipes/{corpus_name}/README.md."
        )
    if data_directory is None:
        raise InputError(f"download: set data_folder to the destination directory for {corpus_name}.")
    if data_directory.is_dir() and find_audio_files(data_directory):
        return
    corpus_directory = data_directory / corpus_name
    if corpus_directory.exists() and any(corpus_directory.iterdir()):
        raise InputError(f"download: {corpus_directory} holds other files, which are not overwritten.")
    import pooch

    url, checksum = ARCHIVES[corpus_name]
    downloader = pooch.HTTPDownloader(progressbar=True, headers={"User-Agent": USER_AGENT})
    try:
        with atomic_write(corpus_directory) as temporary_directory:
            archive_path = pooch.retrieve(
                url, checksum, fname="archive.zip", path=temporary_directory, downloader=downloader
            )
            with zipfile.ZipFile(archive_path) as archive:
                archive.extractall(temporary_directory)
            Path(archive_path).unlink()
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot fetch {corpus_name} from {url}: {error}") from error
