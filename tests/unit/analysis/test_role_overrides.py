"""`SpeakerOverrides`: user-specified roles and speaker names."""

from pathlib import Path

import pytest

from speechbrain_ser.analysis.speaker_overrides import SpeakerOverrides
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.errors import InputError

WAVS_BY_CALL = {"a": Path("a.wav")}
SEGMENTS = [
    Segment("a.wav", channel=0, voice=1, role="agent", role_guessed=True, speaker="one"),
    Segment("a.wav", channel=1, voice=2, role="caller", role_guessed=True, speaker="two"),
]


def load_overrides(directory, csv_text, role_channels):
    path = directory / "people.csv"
    path.write_text(csv_text)
    return SpeakerOverrides(path, role_channels, WAVS_BY_CALL)


@pytest.mark.parametrize(
    ("csv_text", "role_channels", "expected"),
    [
        ("call,agent\nA,x\nother,y", {}, [("agent", True, "x"), ("caller", True, "two")]),
        ("call,agent\na.wav,x", {"caller": "left"}, [("caller", False, "one"), ("agent", False, "x")]),
        ("call,role,speaker\na,caller,x", {}, [("agent", True, "one"), ("caller", True, "x")]),
        (
            "call,channel,role,speaker\na,0,agent,x\na,0,agent,",
            {"agent": "1"},
            [("agent", False, "x"), ("agent", False, "two")],
        ),
    ],
)
def test_overrides_replace_inferred_values(tmp_path, csv_text, role_channels, expected):
    segments = load_overrides(tmp_path, csv_text, role_channels).apply_to_segments("a", SEGMENTS)
    assert [(segment.role, segment.role_guessed, segment.speaker) for segment in segments] == expected


@pytest.mark.parametrize(
    ("csv_text", "message"),
    [
        ("call,name\na,x", "no agent column"),
        ("call,agent\nb,x", "names none of these calls"),
        ("call,agent\na,x\na,y", "row 3: an earlier row gives another agent"),
        ("call,voice,role\na,1,boss", "row 2: role 'boss' is neither"),
        ("call,voice,role\na,first,agent", "row 2: voice 'first' is not a voice"),
        ("call,role\na,agent", "row 2: give the voice or the channel"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, csv_text, message):
    with pytest.raises(InputError, match=message):
        load_overrides(tmp_path, csv_text, {})
