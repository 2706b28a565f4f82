"""Building and running small models."""

import torch

from speechbrain_ser import models
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.runtime import Runtime
from speechbrain_ser.training.model_builder import build_model
from tests.support.common import PAPER_RECIPE, build_arguments
from tests.support.fake_corpora import generate_tone
from tests.support.tiny_encoders import SPEECH_ENCODERS

LABELS = ["a", "b", "c", "d"]


def build_test_model(recipe_path=PAPER_RECIPE, **overrides):
    """Build the model of `recipe_path` with `overrides`, from a fixed seed."""
    torch.manual_seed(0)
    return build_model(load_recipe(recipe_path, build_arguments(**overrides)), LABELS)


def load_frozen_encoder(encoders, name):
    """Load the speech or text encoder `name` of the `encoders` fixture, in evaluation mode."""
    load_encoder = models.load_speech_encoder if name in SPEECH_ENCODERS else models.load_text_encoder
    return load_encoder(encoders[name]).eval()


@torch.no_grad()
def compute_last_states(encoder, utterances):
    """Return the last hidden state, of shape (frames, width), of each of `utterances` in one batch."""
    features = [encoder.eval().extract_frozen_features(utterance) for utterance in utterances]
    return list(encoder.hidden_states(features))[-1]


@torch.no_grad()
def compute_probabilities(model, utterances):
    """Return the calibrated probabilities of a batch of `utterances`, of shape (clips, classes)."""
    logits = model.eval()(model.precompute_utterances(utterances)).logits
    return model.output_transform.apply(logits)


def compute_gradients(model, duration_batches, device="cpu", precision="fp32"):
    """Return the flattened gradients, accumulated over `duration_batches`: lists of tone durations in seconds."""
    model.to(device).train().zero_grad()
    model.head.eval()
    torch.manual_seed(0)
    for durations in duration_batches:
        utterances = [Utterance(generate_tone(duration, seconds=duration)) for duration in durations]
        with torch.no_grad():
            features = model.precompute_utterances(utterances)
        with Runtime.select(device, precision).autocast():
            logits = model(features).logits
        logits.square().sum().backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters() if parameter.requires_grad]).cpu()
