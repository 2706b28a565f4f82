"""int8 inference on real speech."""

import pytest
import torch

from speechbrain_ser import models
from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.models.branch import Branch
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.kernels.capabilities import has_onednn
from speechbrain_ser.models.kernels.onednn import use_prepacked_weights
from speechbrain_ser.models.runtime import Runtime
from tests.support.common import get_real_data

pytestmark = [
    pytest.mark.real_data,
    pytest.mark.skipif(not has_onednn(torch.device("cpu")), reason="int8 needs an x86 CPU"),
]


@pytest.fixture(scope="module")
def pooled_statistics():
    """Pool whisper-tiny's states on EmoDB clips: in fp32, in int8 as one batch, and in int8 clip by clip."""
    paths = sorted(get_real_data("emodb").rglob("*.wav"))[::50]
    utterances = [Utterance(read_audio(Segment(str(path)))) for path in paths]
    encoder = models.load_speech_encoder("openai/whisper-tiny")
    branch = Branch(encoder, models.AllLayerStatistics(width=384, states=5)).eval()
    runtime = Runtime.select("cpu", "int8")
    with torch.no_grad():
        results = {"fp32": torch.stack(branch.precompute_utterances(utterances))}
        with use_prepacked_weights(encoder, runtime), runtime.autocast():
            results["int8"] = torch.stack(branch.precompute_utterances(utterances))
            results["int8_unbatched"] = torch.stack(
                [branch.precompute_utterances([utterance])[0] for utterance in utterances]
            )
    return results


def test_int8_is_independent_of_the_batch(pooled_statistics):
    assert pooled_statistics["int8"].equal(pooled_statistics["int8_unbatched"])


def test_int8_is_close_to_fp32(pooled_statistics):
    expected = pooled_statistics["fp32"]
    standardized_errors = (pooled_statistics["int8"] - expected) / expected.std(0)
    assert 0 < standardized_errors.square().mean() < 0.1
