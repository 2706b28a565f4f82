"""Select the CREMA-D clips with the highest recognition rate.

Usage: python recipes/starter/clearest.py DIRECTORY
"""

import argparse
from pathlib import Path

import pandas as pd

from speechbrain_ser.config.settings import DataSettings
from speechbrain_ser.corpora import crema_d
from speechbrain_ser.data.schema import SOURCE_LOCATION_COLUMN
from speechbrain_ser.storage.tables import write_csv

CLIPS_PER_SPEAKER_AND_CLASS = 4
FIRST_VIDEO_ROW_INDEX = 200_000  # tabulatedVotes.csv indexes the audio-only ratings from 100,001
RECOGNITION_RATE_COLUMN = "heard"


def compute_recognition_rates(corpus_directory: Path) -> pd.Series:
    """Return, by clip ID, the fraction of the audio-only votes in `corpus_directory` that match the acted emotion."""
    votes = pd.read_csv(corpus_directory / "processedResults" / "tabulatedVotes.csv", index_col=0)
    votes = votes[votes.index < FIRST_VIDEO_ROW_INDEX].set_index("fileName")
    # The vote column of a class is named by its initial: "A" for the clip 1001_DFA_ANG_XX.
    acted_columns = votes.index.str.split("_").str[2].str[0]
    correct_vote_counts = sum(votes[column].where(acted_columns == column, 0) for column in set(acted_columns))
    return correct_vote_counts / votes["numResponses"]


def select_clearest_clips(corpus_directory: Path) -> pd.DataFrame:
    """Return the clips in `corpus_directory` with the highest recognition rate for each speaker and class.

    From audio alone, the raters recognized the acted emotion in fewer than half of the clips.
    """
    clips = crema_d.read(DataSettings(corpus="CREMA-D", data_folder=corpus_directory)).segments
    clips[RECOGNITION_RATE_COLUMN] = clips["ID"].map(compute_recognition_rates(corpus_directory))
    clips["wav"] = "AudioWAV/" + clips[SOURCE_LOCATION_COLUMN]
    ranked_clips = clips.sort_values([RECOGNITION_RATE_COLUMN, "ID"], ascending=[False, True])
    selected_clips = ranked_clips.groupby(["speaker", "label"]).head(CLIPS_PER_SPEAKER_AND_CLASS)
    return selected_clips.sort_values("ID")[["ID", "wav", "speaker", "label", RECOGNITION_RATE_COLUMN]]


def main() -> None:
    """Write clearest.csv to the corpus directory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_directory", type=Path, help="the root directory of CREMA-D")
    corpus_directory = parser.parse_args().corpus_directory
    selected_clips = select_clearest_clips(corpus_directory)
    output_path = corpus_directory / "clearest.csv"
    write_csv(selected_clips, output_path)
    print(f"Wrote {len(selected_clips):,} clips to {output_path}.")


if __name__ == "__main__":
    main()
