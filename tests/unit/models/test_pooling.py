"""The inputs that poolings declare, and energy-weighted activation pooling."""

import pytest
import torch

from speechbrain_ser import InputError, models
from speechbrain_ser.models.branch import Branch
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.pooling import Pooling, PoolingInput, compute_amplitude_weights
from tests.support.common import MODELS_TAG
from tests.support.fake_corpora import generate_tone
from tests.support.models import build_test_model


class SampleCountPooling(Pooling):
    """A user-defined pooling that computes its input from the waveforms."""

    width = 1
    input_kind = PoolingInput.CUSTOM

    def extract_inputs(self, encoder, waveforms):
        return [torch.tensor([len(waveform)]) for waveform in waveforms]

    def forward(self, clips):
        return torch.stack(clips)


@pytest.mark.parametrize(
    ("pooling", "expected_kind", "expected_shape"),
    [
        (models.LastLayerMean(width=32, states=3), PoolingInput.STATISTICS, (3, 2, 32)),
        (models.Frames(width=32, states=3), PoolingInput.FRAMES, (50, 32)),
        (models.LoudUnits(feed_forward_width=48, states=3), PoolingInput.CUSTOM, (2, 48)),
        (SampleCountPooling(), PoolingInput.CUSTOM, (1,)),
    ],
)
def test_pooling_receives_its_declared_input(encoders, pooling, expected_kind, expected_shape):
    branch = Branch(models.load_speech_encoder(encoders["whisper"]), pooling)
    (pooling_input,) = branch.precompute_utterances([Utterance(generate_tone(0, seconds=1))])
    assert pooling.input_kind is expected_kind
    assert pooling_input.shape == expected_shape


def test_frames_are_weighted_by_amplitude():
    windows = torch.tensor([[1.0], [3.0], [0.0]]).expand(3, 3200)
    weights = compute_amplitude_weights(windows, 10).view(3, 10)
    assert weights.sum() == pytest.approx(1)
    assert weights.sum(1).tolist() == pytest.approx([0.25, 0.75, 0], abs=1e-5)


def test_silent_clip_has_uniform_weights():
    assert compute_amplitude_weights(torch.zeros(1, 1280), 4).tolist() == pytest.approx([0.25] * 4)


@pytest.mark.parametrize(
    ("encoder_name", "pooling_options", "overrides", "expected_message"),
    [
        ("hubert", "", {}, "only Whisper"),
        ("whisper", "{first: 0}", {}, "layers from 1 to 2"),
        ("whisper", "{last: 3}", {}, "layers from 1 to 2"),
        ("whisper", "", {"speech_mode": "top_layers"}, "speech_mode: frozen, conv_frozen or full"),
    ],
)
def test_loud_units_rejects_invalid_settings(encoders, encoder_name, pooling_options, overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_test_model(
            "hparams/recommended.yaml",
            modalities=["speech"],
            speech_encoder=encoders[encoder_name],
            speech_pooling=f"{MODELS_TAG}LoudUnits {pooling_options}",
            **overrides,
        )
