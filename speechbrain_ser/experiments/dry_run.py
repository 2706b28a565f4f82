"""The plan that `--dry_run` prints: the pending work of experiments, and an estimate of their disk use."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from speechbrain_ser.config.pretrained import find_config_file
from speechbrain_ser.experiments.experiment import Experiment
from speechbrain_ser.reporting.tables import format_markdown
from speechbrain_ser.storage.atomic import read_json

FLOAT_BYTES = 4
BYTES_PER_GIGABYTE = 1e9
CHECKPOINT_COPY_COUNT = 4  # the weights, the best weights and Adam's two moments
FRAMES_PER_SECOND = 50
FEATURE_EXTRACTOR_PARAMETER_COUNT = 1e7
# By `speech_mode`: convolutional features or samples. Other fine-tuning modes cache hidden states.
CACHED_VALUES_PER_SECOND = {"conv_frozen": FRAMES_PER_SECOND * 512, "full": 16_000}
# The keys of config.json that may hold each field of EncoderSize.
CONFIG_KEYS = {
    "hidden_size": ("hidden_size", "d_model", "emb_dim"),
    "layer_count": ("num_hidden_layers", "encoder_layers", "n_layers"),
    "vocabulary_size": ("vocab_size",),
}


class EncoderSize(NamedTuple):
    """The dimensions of an encoder. The defaults, a large encoder's, apply to one that is not downloaded yet."""

    hidden_size: int = 1024
    layer_count: int = 24
    vocabulary_size: int = 50_000


class DiskUse(NamedTuple):
    """Gigabytes in the feature cache and in the run directory."""

    cache_gigabytes: float
    run_gigabytes: float


def sort_by_dependencies(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Return `experiments` and their prerequisites without duplicates, each after its prerequisites."""
    experiments_by_fingerprint: dict[str, Experiment] = {}
    for parent in experiments:
        for experiment in (*parent.prerequisites, parent):
            experiments_by_fingerprint.setdefault(experiment.fingerprint, experiment)
    return list(experiments_by_fingerprint.values())


def _read_encoder_size(source: str) -> EncoderSize:
    config_path = find_config_file(source)
    config = read_json(config_path) if config_path else {}
    dimensions = {}
    for field_name, keys in CONFIG_KEYS.items():
        values = [config[key] for key in keys if key in config]
        if values:
            dimensions[field_name] = values[0]
    return EncoderSize(**dimensions)


def _estimate_parameter_count(modality: str, size: EncoderSize) -> float:
    transformer_parameter_count = 12 * size.layer_count * size.hidden_size**2
    if modality == "speech":
        return transformer_parameter_count + FEATURE_EXTRACTOR_PARAMETER_COUNT
    return transformer_parameter_count + size.vocabulary_size * size.hidden_size


def _estimate_cached_value_count(experiment: Experiment, modality: str, mode: str, size: EncoderSize) -> float:
    segments = experiment.dataset.segments
    if mode == "frozen":  # a mean and a standard deviation for each hidden state
        value_count = len(segments) * (size.layer_count + 1) * 2 * size.hidden_size
    elif modality == "speech":
        values_per_second = CACHED_VALUES_PER_SECOND.get(mode, FRAMES_PER_SECOND * size.hidden_size)
        value_count = segments["duration"].sum() * values_per_second
    else:
        return 0
    augmentation_count = len(experiment.recipe.training.speech_augment) if modality == "speech" else 0
    return value_count * (1 + augmentation_count)


def _estimate_disk_use(experiment: Experiment, links_frozen_weights: bool) -> DiskUse:
    """Estimate the disk use of `experiment`. With `links_frozen_weights`, an earlier run stores its frozen encoders."""
    settings = experiment.recipe.model
    cache_bytes = 0.0
    run_bytes = 0.0
    frozen_copy_count = 0 if links_frozen_weights else 1
    for modality, source in experiment.encoders:
        size = _read_encoder_size(source)
        mode = settings.speech_mode if modality == "speech" else settings.text_mode
        copy_count = frozen_copy_count if mode == "frozen" else len(experiment.requested_folds) + CHECKPOINT_COPY_COUNT
        cache_bytes += FLOAT_BYTES * _estimate_cached_value_count(experiment, modality, mode, size)
        run_bytes += FLOAT_BYTES * _estimate_parameter_count(modality, size) * copy_count
    return DiskUse(cache_bytes / BYTES_PER_GIGABYTE, run_bytes / BYTES_PER_GIGABYTE)


def format_plan(experiments: Sequence[Experiment]) -> str:
    """Format a table of the pending work and disk use of `experiments` and their prerequisites."""
    rows = []
    total_cache_gigabytes = 0.0
    total_run_gigabytes = 0.0
    stored_encoders = set()
    for experiment in sort_by_dependencies(experiments):
        settings = experiment.recipe.model
        encoders = (*experiment.encoders, settings.speech_mode, settings.text_mode)
        disk_use = _estimate_disk_use(experiment, links_frozen_weights=encoders in stored_encoders)
        stored_encoders.add(encoders)
        if experiment.is_complete:
            pending_work = "done"
        else:
            pending_folds = " ".join(map(str, experiment.list_pending_folds()))
            pending_work = f"folds {pending_folds}" if pending_folds else "report"
            total_cache_gigabytes += disk_use.cache_gigabytes
            total_run_gigabytes += disk_use.run_gigabytes
        rows.append(
            [
                experiment.dataset.corpus.name,
                experiment.recipe.name.replace("_", "/", 1),
                pending_work,
                f"{disk_use.cache_gigabytes:.2f}",
                f"{disk_use.run_gigabytes:.2f}",
                str(experiment.run.directory),
            ]
        )
    table = pd.DataFrame(rows, columns=["Corpus", "Experiment", "To do", "Cache (GB)", "Run (GB)", "Directory"])
    return (
        f"{format_markdown(table)}\n\n"
        f"Estimated disk use: {total_cache_gigabytes:.1f} GB of cache (less where experiments share it) and "
        f"{total_run_gigabytes:.1f} GB of runs. Encoders that are not downloaded yet are counted as large ones."
    )
