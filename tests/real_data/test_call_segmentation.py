"""The segments that `analyze` finds in real calls."""

import numpy as np
import pandas as pd
import pytest
import soundfile

from tests.support.common import get_real_data, run_cli
from tests.support.real_calls import build_activity_mask, read_reference_segments

pytestmark = pytest.mark.real_data

SAMPLE_RATE = 8000
RINGBACK_TONE = np.repeat(0.5 * np.sin(np.arange(64_000) / 3)[:, None], 2, axis=1)
DISTORTIONS = {
    "ringback": lambda samples: np.concatenate([samples, RINGBACK_TONE]),
    "dc_offset": lambda samples: samples / 2 + 0.4,
    "attenuated_channel": lambda samples: samples * [0.01, 1],
    "attenuated_call": lambda samples: samples / 100,
}


@pytest.mark.parametrize("gain_db", [0, -40])
def test_segments_cover_reference_speech(speech_run, tmp_path, gain_db):
    (tmp_path / "calls").mkdir()
    for path in get_real_data("calls").glob("*.wav"):
        soundfile.write(f"calls/{path.name}", soundfile.read(path)[0] * 10 ** (gain_db / 20), SAMPLE_RATE)
    run_cli("analyze", speech_run / "model", "calls", output_folder="analysis")

    references = read_reference_segments()
    reference_mask = np.array([build_activity_mask(rows) for rows in references.values()])
    detected_mask = np.array([build_activity_mask(pd.read_csv(f"analysis/{path.stem}.csv")) for path in references])
    assert (reference_mask & detected_mask).sum() >= 0.95 * reference_mask.sum()
    assert detected_mask.sum() < 1.6 * reference_mask.sum()


@pytest.fixture(scope="module")
def activity_masks(speech_run, tmp_path_factory):
    """Return the speech that `analyze` finds on both channels of one call: clean, and with each of `DISTORTIONS`."""
    samples = soundfile.read(sorted(get_real_data("calls").glob("*.wav"))[0])[0]
    variants = {"clean": samples} | {name: distort(samples) for name, distort in DISTORTIONS.items()}
    input_directory = tmp_path_factory.mktemp("distorted_calls")
    output_directory = tmp_path_factory.mktemp("analysis")
    for name, variant in variants.items():
        soundfile.write(input_directory / f"{name}.wav", variant, SAMPLE_RATE)
    run_cli("analyze", speech_run / "model", input_directory, output_folder=output_directory)
    return {name: build_activity_mask(pd.read_csv(output_directory / f"{name}.csv"))[:2] for name in variants}


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_distortion_keeps_speech_on_both_channels(activity_masks, distortion):
    clean_mask = activity_masks["clean"]
    assert clean_mask.any(axis=1).all()
    recall = (clean_mask & activity_masks[distortion]).sum(axis=1) / clean_mask.sum(axis=1)
    assert recall.min() >= 0.93
