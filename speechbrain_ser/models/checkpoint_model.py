"""A transformers audio-classification checkpoint as a model, with the results of its own pipeline.

transformers is imported inside the functions, since importing it takes seconds.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from torch import Tensor, nn
from torchaudio.functional import resample

from speechbrain_ser.audio.recording import SAMPLE_RATE
from speechbrain_ser.errors import InputError
from speechbrain_ser.models.checkpoint_description import MultiLabelSigmoid, read_checkpoint_config
from speechbrain_ser.models.description import ModelDescription
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.encoders.loading import load_network_with_report, load_pretrained
from speechbrain_ser.models.model import BaseEmotionModel, ModelOutput
from speechbrain_ser.storage.atomic import read_json

logger = logging.getLogger(__name__)

SETTING_NAME = "model"
ARCHITECTURE = "AutoModelForAudioClassification"
FEATURE_EXTRACTOR_FILE = "preprocessor_config.json"
LOADED_AUTO_CLASSES = {"AutoConfig", "AutoFeatureExtractor", ARCHITECTURE}
TRAINING_ONLY_WEIGHT = "masked_spec_embed"  # SpecAugment's mask embedding
MIN_SAMPLES = SAMPLE_RATE // 20  # two frames of any supported architecture; a shorter clip is padded with zeros


class CheckpointModel(BaseEmotionModel):
    """Runs a checkpoint's own feature extractor and network on one clip at a time.

    Nothing is normalized, windowed or padded beyond what that feature extractor does. The model has no branches.

    Arguments
    ---------
    description : ModelDescription
        The checkpoint's description.
    network : transformers.PreTrainedModel
        The network with its classification head.
    feature_extractor : transformers.SequenceFeatureExtractor
        Converts a waveform to the inputs of `network`.
    output_layer : nn.Linear
        The layer of `network` that computes the logits. Its input is the embedding.
    """

    def __init__(
        self, description: ModelDescription, network: Any, feature_extractor: Any, output_layer: nn.Linear
    ) -> None:
        super().__init__(description.output_names)
        self.branches = []
        self.width = output_layer.in_features
        self.network = network
        self.feature_extractor = feature_extractor
        self.output_layer = output_layer
        self.logit_groups = description.logit_groups
        # Exclusive classes merge by the sum of their probabilities, and independent ones by the maximum.
        is_multi_label = isinstance(description.output_transform, MultiLabelSigmoid)
        self._merge_logits = torch.amax if is_multi_label else torch.logsumexp

    @property
    @override
    def modalities(self) -> set[str]:
        return {"speech"}

    @override
    def run_utterances(self, utterances: Sequence[Utterance]) -> ModelOutput:
        outputs = [self._run_clip(np.asarray(utterance.samples)) for utterance in utterances]
        logits = torch.stack([output.logits for output in outputs])
        merged_logits = [self._merge_logits(logits[:, group], dim=1) for group in self.logit_groups]
        return ModelOutput(torch.stack(merged_logits, dim=1), torch.stack([output.embeddings for output in outputs]))

    def _run_clip(self, samples: np.ndarray) -> ModelOutput:
        """Return the logits and the embedding of the 16 kHz `samples`, without a batch dimension."""
        waveform = torch.tensor(np.pad(samples, (0, max(MIN_SAMPLES - len(samples), 0))))
        sample_rate = self.feature_extractor.sampling_rate
        with torch.autocast("cpu", enabled=False):
            waveform = resample(waveform, SAMPLE_RATE, sample_rate)
            inputs = self.feature_extractor(waveform.numpy(), sampling_rate=sample_rate, return_tensors="pt")

        layer_inputs: list[Tensor] = []
        with self.output_layer.register_forward_pre_hook(lambda _, arguments: layer_inputs.append(arguments[0])):
            output = self.network(**inputs.to(self.output_layer.weight.device))
        if not (hasattr(output, "logits") and layer_inputs):
            raise InputError(
                f"{SETTING_NAME}: {type(self.network).__name__} does not return the `logits` of its last linear layer, "
                "which an audio-classification checkpoint must."
            )
        # A custom head may classify each frame before it pools them.
        embedding = layer_inputs[-1].float().reshape(-1, self.width).mean(dim=0)
        return ModelOutput(output.logits[0].float(), embedding)


def _has_remote_code(directory: Path) -> bool:
    """Check whether the checkpoint in `directory` defines its own class for a part that is loaded."""
    configs = [read_checkpoint_config(directory)]
    if (directory / FEATURE_EXTRACTOR_FILE).is_file():
        configs.append(read_json(directory / FEATURE_EXTRACTOR_FILE))
    return any(LOADED_AUTO_CLASSES.intersection(config.get("auto_map") or {}) for config in configs)


def _check_weights(network: Any, loading_report: dict[str, Any], directory: Path) -> None:
    """Raise `InputError` unless the weights in `directory` are exactly those of `network`."""
    class_name = type(network).__name__
    consequences = {
        "missing_keys": f"lacks {{}}, so {class_name} would predict with random weights",
        "unexpected_keys": f"has {{}}, which {class_name} would ignore",
    }
    for report_key, consequence in consequences.items():
        names = sorted(name for name in loading_report[report_key] if not name.endswith(TRAINING_ONLY_WEIGHT))
        if names:
            weights = names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} other weights"
            raise InputError(
                f"{directory} {consequence.format(weights)}. It has no classification head, or a custom one whose "
                "code is not in the checkpoint. To train a new head on its encoder, set it as speech_encoder."
            )


def load_checkpoint_model(description: ModelDescription, directory: Path, trust_code: bool) -> CheckpointModel:
    """Load a transformers audio-classification checkpoint in float32.

    Arguments
    ---------
    description : ModelDescription
        The result of `describe_checkpoint`.
    directory : Path
        The checkpoint's directory.
    trust_code : bool
        Whether the Python files in `directory` may run.

    Returns
    -------
    CheckpointModel
        The model. A checkpoint whose weights do not match its architecture raises `InputError`.
    """
    # Without permission, transformers would silently substitute its built-in class for the checkpoint's own.
    if _has_remote_code(directory) and not trust_code:
        raise InputError(
            f"{directory} defines its own classes, so loading it would run custom code. "
            "Review its Python files, then allow it with --trust_code (in Python, trust_code=True)."
        )
    from transformers import AutoFeatureExtractor

    network, loading_report = load_network_with_report(str(directory), SETTING_NAME, ARCHITECTURE, trust_code)
    _check_weights(network, loading_report, directory)
    class_name = type(network).__name__
    trained_classes = read_checkpoint_config(directory).get("architectures") or [class_name]
    if class_name not in trained_classes:
        logger.warning(
            "%s was trained as %s, and runs as %s, whose results may differ.", directory, trained_classes[0], class_name
        )
    feature_extractor = load_pretrained(AutoFeatureExtractor.from_pretrained, str(directory), SETTING_NAME, trust_code)

    label_count = network.config.num_labels
    output_layers = [
        module for module in network.modules() if isinstance(module, nn.Linear) and module.out_features == label_count
    ]
    if not output_layers:
        raise InputError(f"{directory}: {class_name} has no linear layer with one output for each of its labels.")
    return CheckpointModel(description, network, feature_extractor, output_layers[-1])
