"""Train the paper's recipe at full size, without downloads: FR-3K large and FlauBERT large get random weights."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.common import check_condition, format_arguments
from speechbrain_ser import cli
from speechbrain_ser.config.run_directory import Run
from tests.support import fake_corpora, tiny_encoders

RECIPE = "hparams/w2v2_flaubert_model_fusion.yaml"
WAV2VEC2_LARGE_CONFIG = {
    "hidden_size": 1024,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "intermediate_size": 4096,
}
FLAUBERT_LARGE_CONFIG = {"emb_dim": 1024, "n_layers": 24, "n_heads": 16}
FLAUBERT_VOCABULARY_SIZE = 68_729
MAX_SEGMENT_SECONDS = 7.5
TRANSCRIPT = "il a très mal à la poitrine depuis ce matin, et il ne me répond plus du tout"  # one token per letter
LABELS = ("anger", "fear")
# With three speakers in three folds, each fold trains on one batch of eight clips.
SPEAKER_COUNT = 3
CLIPS_PER_SPEAKER = 8
CUDA_CONTEXT_GB = 0.7  # the GPU memory that the CUDA context itself uses
BYTES_PER_GIGABYTE = 1e9


def save_random_speech_encoder(parent_directory: Path) -> str:
    """Save FR-3K large with random weights under `parent_directory`, and return the checkpoint's path."""
    encoder_directory = parent_directory / "random-FR-3K-large"
    tiny_encoders.save_wav2vec2(encoder_directory, **WAV2VEC2_LARGE_CONFIG, **tiny_encoders.LAYER_NORM_OPTIONS)
    return str(encoder_directory)


def save_random_text_encoder(parent_directory: Path) -> str:
    """Save FlauBERT large with random weights under `parent_directory`, and return the checkpoint's path."""
    encoder_directory = parent_directory / "random-flaubert-large"
    tiny_encoders.save_flaubert(encoder_directory, FLAUBERT_VOCABULARY_SIZE, **FLAUBERT_LARGE_CONFIG)
    return str(encoder_directory)


def write_corpus(output_directory: Path, clip_seconds: float) -> Path:
    """Write synthetic clips of `clip_seconds` and their table to `output_directory`, and return the table's path."""
    rows = []
    for clip_index in range(SPEAKER_COUNT * CLIPS_PER_SPEAKER):
        wav_name = f"{clip_index}.wav"
        speaker = f"person{clip_index // CLIPS_PER_SPEAKER}"
        label = LABELS[clip_index % len(LABELS)]
        fake_corpora.write_clip(output_directory / wav_name, seconds=clip_seconds)
        rows.append({"wav": wav_name, "speaker": speaker, "label": label, "text": TRANSCRIPT})
    return fake_corpora.write_rows(output_directory / "table.csv", rows)


def limit_gpu_memory(limit_gb: float) -> None:
    """Limit torch's allocator to the memory that it would have on a GPU of `limit_gb`."""
    total_bytes = torch.cuda.get_device_properties().total_memory
    available_bytes = (limit_gb - CUDA_CONTEXT_GB) * BYTES_PER_GIGABYTE
    torch.cuda.set_per_process_memory_fraction(min(available_bytes / total_bytes, 1.0))


def train_recipe(options: argparse.Namespace, overrides: list[str], temporary_directory: Path) -> Path:
    """Train two folds in `temporary_directory` with `options` and the YAML `overrides`. Return the run directory."""
    run_directory = temporary_directory / "run"
    arguments = format_arguments(
        "train",
        RECIPE,
        speech_encoder=options.speech_encoder or save_random_speech_encoder(temporary_directory),
        text_encoder=options.text_encoder or save_random_text_encoder(temporary_directory),
        corpus="custom",
        table=write_corpus(temporary_directory, options.seconds),
        number_of_epochs=2,
        number_of_folds=SPEAKER_COUNT,
        folds=[1, 2],  # the second fold checks that the first releases its memory
        cache_folder=temporary_directory / "cache",
        output_folder=run_directory,
    )
    exit_status = cli.main(arguments + overrides)
    check_condition(exit_status == 0, "The paper's recipe was trained, saved and evaluated.")
    return run_directory


def print_resource_usage(run_directory: Path) -> None:
    """Print the trainable parameter count of `run_directory`, and the peak GPU memory if CUDA was used."""
    print(f"Trainable parameters: {Run(run_directory).read_metrics()['trainable_parameters']:,}")
    if torch.cuda.is_initialized():
        allocated_gb = torch.cuda.max_memory_allocated() / BYTES_PER_GIGABYTE
        reserved_gb = torch.cuda.max_memory_reserved() / BYTES_PER_GIGABYTE
        print(f"Peak GPU memory: {allocated_gb:.1f} GB in tensors, {reserved_gb:.1f} GB reserved")


def check_saved_model(run_directory: Path, output_path: Path) -> None:
    """Check that fold 2 of `run_directory` reproduces its test predictions. `output_path` receives the new ones."""
    fold_directory = run_directory / "fold_2"
    manifest_path = run_directory / "manifests/fold_2/test.csv"
    model_directory = fold_directory / "model"
    cli.main(format_arguments("predict", model_directory, manifest_path, "--keep_non_speech", output=output_path))
    expected = pd.read_csv(fold_directory / "predictions.csv").filter(regex="^p_")
    actual = pd.read_csv(output_path).filter(regex="^p_")
    check_condition(np.allclose(expected, actual, atol=0.01), "The saved model reproduced its test predictions.")


def main() -> None:
    """Train the recipe, print its resource usage, and check the saved model."""
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options override keys of the YAML file.", allow_abbrev=False
    )
    parser.add_argument("--seconds", type=float, default=MAX_SEGMENT_SECONDS, help="the duration of each segment")
    parser.add_argument("--card_gb", type=float, help="limit the GPU memory to this many gigabytes")
    parser.add_argument("--speech_encoder", help="a checkpoint to use instead of the random FR-3K large")
    parser.add_argument("--text_encoder", help="a checkpoint to use instead of the random FlauBERT large")
    options, overrides = parser.parse_known_args()

    if options.card_gb:
        limit_gpu_memory(options.card_gb)
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = train_recipe(options, overrides, Path(temporary_directory))
        print_resource_usage(run_directory)
        check_saved_model(run_directory, Path(temporary_directory, "predictions.csv"))


if __name__ == "__main__":
    main()
