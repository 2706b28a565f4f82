"""The base of the trainers that fit a single model: building it, caching its features, predicting and saving."""

import gc
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

import torch

from speechbrain_ser.arrays import Floats, Integers
from speechbrain_ser.config.pretrained import get_public_name, get_revision
from speechbrain_ser.config.recipe import COMPONENT_KEYS, Recipe
from speechbrain_ser.config.run_directory import Run
from speechbrain_ser.data.dataset import Dataset
from speechbrain_ser.metrics.output_transform import OutputTransform
from speechbrain_ser.models.branch import Branch
from speechbrain_ser.models.frozen_weights import FrozenWeightsIndex
from speechbrain_ser.models.kernels.determinism import set_deterministic_algorithms
from speechbrain_ser.models.model import EmotionModel
from speechbrain_ser.models.runtime import Runtime, configure_allocator
from speechbrain_ser.models.serialization import compute_frozen_fingerprint, load_description, save_model
from speechbrain_ser.models.usage import Usage
from speechbrain_ser.training.feature_cache import FeatureStore
from speechbrain_ser.training.model_builder import build_model
from speechbrain_ser.training.pretrained_model import load_starting_model, transfer_head
from speechbrain_ser.training.ridge.layer_pruning import prune_unused_layers
from speechbrain_ser.training.trainer import Trainer

SEGMENT_DURATION_QUANTILE = 0.99
SMALL_MODEL_PARAMETER_COUNT = 5_000_000  # freeing a smaller model is not worth a full garbage collection
ENCODER_RECORD_KEYS = ("modality", "source", "revision", "mode")


def _configure_process(runtime: Runtime) -> None:
    """Make this process deterministic, disable TF32, and limit heap fragmentation."""
    configure_allocator()
    if runtime.dtype == torch.float32:
        # oneDNN caches kernels for each input length, and a cached kernel keeps the heap around it from shrinking.
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    os.environ["SB_DISABLE_QUIRKS"] = "allow_tf32"  # otherwise a later import of SpeechBrain enables TF32 again
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = False
    # With warn_only, attention on CUDA would stay non-deterministic.
    set_deterministic_algorithms(True, warn_only=runtime.device.type != "cuda")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


class ModelTrainer(Trainer):
    """A trainer that owns an `EmotionModel` and its `FeatureStore`. It takes the arguments of `Trainer`.

    The constructor loads the encoders, so an invalid encoder name fails before anything is written.
    """

    model: EmotionModel
    feature_store: FeatureStore

    def __init__(
        self, recipe: Recipe, dataset: Dataset, run: Run, members: Sequence[Run] = (), first_fold_number: int = 0
    ) -> None:
        super().__init__(recipe, dataset, run, members, first_fold_number)
        self.runtime = Runtime.select(recipe.execution.device, recipe.training.precision)
        _configure_process(self.runtime)
        self.reset_model(first_fold_number)

    def get_model_seed(self, fold_number: int) -> int:
        """Return the seed of the initial weights for `fold_number`. By default all folds share the recipe's `seed`."""
        return self.recipe.training.seed

    def create_model(self) -> EmotionModel:
        """Create the model that a fit starts from, on the CPU."""
        start = self.starting_model
        if start is None:
            return build_model(self.recipe, self.task.output_names)
        model = load_starting_model(self.recipe, start)
        if not start.provides_head:
            return build_model(self.recipe, self.task.output_names, model.branches)
        return transfer_head(model, self.task.output_names, start.match_labels(self.recipe, self.dataset.segments))

    def reset_model(self, fold_number: int) -> None:
        """Replace the model and its feature store with an untrained model for `fold_number`."""
        self._release_model()
        torch.manual_seed(self.get_model_seed(fold_number))
        self.model = self.create_model().to(self.runtime.device)
        speech_branches = self._list_speech_branches()
        supports_int8 = bool(speech_branches) and all(
            branch.frozen and branch.encoder.supports_int8 for branch in speech_branches
        )
        self.runtime = Runtime.select(str(self.runtime.device), self.recipe.training.precision, supports_int8)
        self.feature_store = FeatureStore(self.model, self.dataset, self.recipe, self.runtime)

    @override
    def cache_features(self) -> None:
        self.feature_store.fill_cache()

    @override
    def compute_logits(self, rows: Integers) -> Floats:
        return self.feature_store.compute_logits(rows)

    @override
    def describe_model(self) -> dict[str, Any]:
        encoders = []
        for branch in self.model.branches:
            record = {key: getattr(branch.encoder, key) for key in ENCODER_RECORD_KEYS}
            encoders.append(record | {"mode": "frozen"} if branch.frozen else record)
        trainable_count = sum(parameter.numel() for parameter in self.model.parameters() if parameter.requires_grad)
        return {
            "encoders": encoders,
            "trainable_parameters": trainable_count,
            "precision": self.runtime.precision,
            "device": self.runtime.device.type,
        }

    @override
    def save_model(self, model_directory: Path, output_transform: OutputTransform) -> None:
        self.model.output_transform = output_transform
        usage = self._build_usage()
        user_modules = self.recipe.find_user_modules(COMPONENT_KEYS)
        model = prune_unused_layers(self.model)
        weights_index = FrozenWeightsIndex(self.recipe.data.cache_folder, compute_frozen_fingerprint(model))
        weights_index.add_run(self.run.directory)
        save_model(model, model_directory, usage, user_modules, weights_index.iterate_weight_files())

    def _release_model(self) -> None:
        """Free the current model, so that two are never in memory. Its Brain keeps it in a reference cycle."""
        parameter_count = 0
        if hasattr(self, "model"):
            parameter_count = sum(parameter.numel() for parameter in self.model.parameters())
        vars(self).pop("model", None)
        vars(self).pop("feature_store", None)
        if parameter_count > SMALL_MODEL_PARAMETER_COUNT or self.runtime.device.type == "cuda":
            gc.collect()

    def _list_speech_branches(self) -> list[Branch]:
        return [branch for branch in self.model.branches if branch.encoder.modality == "speech"]

    def _build_usage(self) -> Usage:
        """Describe the inputs that the model was trained on, which prediction must reproduce."""
        settings = self.recipe.data
        reads_text = "text" in settings.modalities

        asr_path = Path(settings.asr_model)
        # A hub name keeps its commit, and a directory is stored without its path.
        asr_model = get_public_name(settings.asr_model) if asr_path.is_absolute() else settings.asr_model
        asr_directory_digest = get_revision(settings.asr_model) if reads_text and asr_path.is_dir() else None

        durations = self.dataset.segments.get("duration")
        segment_seconds = None if durations is None else round(durations.quantile(SEGMENT_DURATION_QUANTILE), 1)

        is_synthetic = self.dataset.corpus.synthetic
        if self.starting_model:
            start_usage = load_description(self.starting_model.directory).usage
            segment_seconds = max(filter(None, [segment_seconds, start_usage.segment_seconds]), default=None)
            is_synthetic |= start_usage.synthetic

        speech_branches = self._list_speech_branches()
        uses_int8 = self.runtime.precision == "int8" and all(branch.frozen for branch in speech_branches)
        return Usage(
            language=settings.language,
            transcripts=settings.transcripts if reads_text else None,
            asr_model=asr_model if reads_text else None,
            asr_folder_digest=asr_directory_digest,
            context_turns=settings.text_context_turns if reads_text else 0,
            segment_seconds=segment_seconds,
            synthetic=is_synthetic,
            int8=uses_int8 if speech_branches else None,
        )
