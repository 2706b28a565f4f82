"""The selection of the starter's CREMA-D clips."""

import runpy
from pathlib import Path

from tests.support.common import REPOSITORY_ROOT
from tests.support.fake_corpora import write_clip, write_rows

VOTE_COUNT = 10
# The first row index of each rating modality in tabulatedVotes.csv.
VOICE_ROW_OFFSET = 100_000
FACE_ROW_OFFSET = 200_000
CORRECT_VOICE_VOTES = {
    "1001_DFA_ANG_XX": 1,
    "1001_IEO_ANG_HI": 9,
    "1001_IEO_ANG_LO": 0,
    "1001_IEO_ANG_MD": 5,
    "1001_TIE_ANG_XX": 2,
    "1002_DFA_ANG_XX": 0,
    "1040_ITH_SAD_X": 3,
    "1076_MTI_SAD_XX": 10,
}


def build_vote_row(row_index, clip_name, correct_count):
    votes = dict.fromkeys("AS", VOTE_COUNT - correct_count)
    votes[clip_name[9]] = correct_count
    return {"": row_index, **votes, "fileName": clip_name, "numResponses": VOTE_COUNT}


def test_clips_are_selected_by_voice_votes():
    rows = []
    for index, (clip_name, correct_count) in enumerate(CORRECT_VOICE_VOTES.items(), 1):
        write_clip(Path(f"crema/AudioWAV/{clip_name}.wav"))
        rows.append(build_vote_row(VOICE_ROW_OFFSET + index, clip_name, correct_count))
        rows.append(build_vote_row(FACE_ROW_OFFSET + index, clip_name, VOTE_COUNT - correct_count))
    write_clip(Path("crema/AudioMP3/1001_DFA_ANG_XX.mp3"))
    Path("crema/processedResults").mkdir()
    write_rows(Path("crema/processedResults/tabulatedVotes.csv"), rows)

    select_clips = runpy.run_path(str(REPOSITORY_ROOT / "recipes/starter/clearest.py"))["select_clearest_clips"]
    selected_clips = select_clips(Path("crema"))
    assert selected_clips[["wav", "speaker", "label", "heard"]].to_numpy().tolist() == [
        ["AudioWAV/1001_DFA_ANG_XX.wav", "1001", "anger", 0.1],
        ["AudioWAV/1001_IEO_ANG_HI.wav", "1001", "anger", 0.9],
        ["AudioWAV/1001_IEO_ANG_MD.wav", "1001", "anger", 0.5],
        ["AudioWAV/1001_TIE_ANG_XX.wav", "1001", "anger", 0.2],
        ["AudioWAV/1002_DFA_ANG_XX.wav", "1002", "anger", 0.0],
        ["AudioWAV/1040_ITH_SAD_X.wav", "1040", "sadness", 0.3],
    ]
