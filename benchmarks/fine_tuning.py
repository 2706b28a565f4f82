"""Time fine-tuning epochs against SpeechBrain's wav2vec2 lobe and Brain, with their fastest settings."""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import cast, override

import numpy as np
import pandas as pd
import speechbrain as sb
import torch
from speechbrain.dataio.batch import PaddedBatch
from speechbrain.integrations.huggingface.wav2vec2 import Wav2Vec2
from speechbrain.nnet.pooling import StatisticsPooling
from torch import Tensor

from benchmarks.common import check_condition, format_arguments, time_call
from speechbrain_ser.arrays import Integers
from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.config.loading import load_recipe
from speechbrain_ser.experiments.experiment import Experiment
from speechbrain_ser.models import PaperHead, RidgeHead
from speechbrain_ser.models.kernels.determinism import set_deterministic_algorithms
from speechbrain_ser.models.kernels.packing import set_dropout
from speechbrain_ser.tasks import ClassificationTask
from speechbrain_ser.training.brain import EmotionBrain
from speechbrain_ser.training.brain_trainer import BrainTrainer
from speechbrain_ser.training.fold_split import FoldSplit

MAX_RELATIVE_ERROR = 0.05


class TimedBrain(sb.Brain):
    """A Brain that times the training steps of each epoch, without logging and checkpointing.

    Attributes
    ----------
    epoch_seconds : tuple[float, ...]
        The duration of each finished epoch. The first is the warm-up epoch.
    last_loss : float
        The mean training loss of the last epoch.
    """

    epoch_seconds: tuple[float, ...] = ()
    last_loss: float

    @override
    def on_stage_start(self, stage: sb.Stage, epoch: int | None = None) -> None:
        self._epoch_start_time = self._read_synchronized_clock()

    @override
    def on_stage_end(self, stage: sb.Stage, stage_loss: float, epoch: int | None = None) -> None:
        self.epoch_seconds += (self._read_synchronized_clock() - self._epoch_start_time,)
        self.last_loss = stage_loss

    def compute_median_seconds(self) -> float:
        """Return the median duration of the epochs after the warm-up epoch."""
        return statistics.median(self.epoch_seconds[1:])

    def _read_synchronized_clock(self) -> float:
        if self.device.startswith("cuda"):
            torch.cuda.synchronize()
        return time.perf_counter()


class BaselineModel(torch.nn.Module):
    """SpeechBrain's wav2vec2 lobe, mean pooling and a head. As in the recipe, SpecAugment and layerdrop are disabled.

    Arguments
    ---------
    source : str
        The hub name or the directory of the checkpoint.
    head : torch.nn.Module
        Maps (batch_size, hidden_size) embeddings to logits.
    dropout : float or None
        The encoder's dropout probability. None keeps the checkpoint's.
    download_directory : Path
        The lobe's `save_path`.
    """

    def __init__(self, source: str, head: torch.nn.Module, dropout: float | None, download_directory: Path) -> None:
        super().__init__()
        self.lobe = Wav2Vec2(source, str(download_directory), freeze_feature_extractor=True, apply_spec_augment=False)
        self.lobe.model.freeze_feature_encoder()  # otherwise the backward pass still includes the convolutions
        self.lobe.model.config.layerdrop = 0.0
        if dropout is not None:
            set_dropout(self.lobe.model, dropout)
        self.pooling = StatisticsPooling(return_std=False)
        self.head = head

    @override
    def forward(self, waveforms: Tensor, relative_lengths: Tensor | None = None) -> Tensor:
        hidden_states = self.lobe(waveforms, relative_lengths)
        embeddings = self.pooling(hidden_states, relative_lengths).squeeze(1)
        return self.head(embeddings)


class BaselineBrain(TimedBrain):
    """Train a `BaselineModel` with SpeechBrain's default training step."""

    @override
    def compute_forward(self, batch: PaddedBatch, stage: sb.Stage) -> Tensor:
        waveforms, relative_lengths = batch.to(self.device).wav
        return self.modules.model(waveforms, relative_lengths)

    @override
    def compute_objectives(self, predictions: Tensor, batch: PaddedBatch, stage: sb.Stage) -> Tensor:
        return torch.nn.functional.cross_entropy(predictions, batch.target)

    def train_epoch(self, batches: list[PaddedBatch]) -> None:
        """Train on `batches` once. Unlike `EmotionBrain`, the baseline may use faster, non-deterministic kernels."""
        was_deterministic = torch.are_deterministic_algorithms_enabled()
        was_warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        set_deterministic_algorithms(False)
        self._fit_train(batches, len(self.epoch_seconds) + 1, enable=False)
        set_deterministic_algorithms(was_deterministic, was_warn_only)


def train_interleaved(trainer: BrainTrainer, split: FoldSplit, train_baseline_epoch: Callable[[], None]) -> TimedBrain:
    """Train on `split` with `trainer`, call `train_baseline_epoch` after each epoch, and return the timed Brain."""

    class InterleavedBrain(TimedBrain, EmotionBrain):
        @override
        def iterate_epochs(self) -> Iterator[int]:
            for epoch in super().iterate_epochs():
                yield epoch
                train_baseline_epoch()

    trainer.brain_class = InterleavedBrain
    return cast(TimedBrain, trainer.train_model(split))


def select_rows(segments: pd.DataFrame, batch_count: int, batch_size: int) -> Integers:
    """Return the row indices of `batch_count` evenly spaced batches of `batch_size` `segments`, sorted by duration.

    These are whole batches of the sorted corpus, so the baseline needs no more padding than on the full corpus.
    """
    corpus_batch_count = len(segments) // batch_size
    selected_batch_indices = ((np.arange(batch_count) + 0.5) * corpus_batch_count / batch_count).astype(int)
    sorted_rows = np.argsort(segments["duration"].to_numpy(), kind="stable")
    batch_indices = np.arange(len(segments)) // batch_size
    return sorted_rows[np.isin(batch_indices, selected_batch_indices)]


def load_baseline_batches(trainer: BrainTrainer, rows: Integers) -> list[PaddedBatch]:
    """Return `rows` of the dataset of `trainer` as padded batches in memory, in the same order."""
    assert isinstance(trainer.task, ClassificationTask)
    segments = trainer.dataset.segments.iloc[rows]
    examples = []
    for wav_path, target in zip(segments["wav"], trainer.task.encode_labels(segments), strict=True):
        examples.append({"wav": torch.tensor(read_audio(Segment(wav_path))), "target": int(target)})
    batch_size = trainer.recipe.training.batch_size
    return [PaddedBatch(list(batch)) for batch in itertools.batched(examples, batch_size, strict=False)]


def create_baseline_brain(trainer: BrainTrainer, source: str, download_directory: Path) -> BaselineBrain:
    """Load the checkpoint `source` through `download_directory`, and return a Brain with the settings of `trainer`."""
    settings = trainer.recipe.training
    device = str(trainer.runtime.device)
    encoder = trainer.model.branches[0].encoder
    head = PaperHead(widths=[encoder.width], classes=len(trainer.task.output_names))
    model = BaselineModel(source, head, trainer.recipe.model.speech_dropout, download_directory).to(device)
    create_optimizer = partial(torch.optim.Adam, lr=settings.lr, fused=True)
    run_options = {"device": device, "precision": trainer.runtime.precision, "max_grad_norm": settings.max_grad_norm}
    brain = BaselineBrain({"model": model}, create_optimizer, run_opts=run_options)
    brain.on_fit_start()
    return brain


@torch.no_grad()
def check_encoder_parity(trainer: BrainTrainer, baseline_model: BaselineModel, row_index: int) -> None:
    """Check that the encoders of `trainer` and `baseline_model` give the same mean output for the clip `row_index`."""
    wav_path = trainer.dataset.segments["wav"].iloc[row_index]
    waveform = torch.tensor(read_audio(Segment(wav_path))).to(trainer.runtime.device)
    expected = baseline_model.eval().lobe(waveform[None])[0].mean(0)

    encoder = trainer.model.eval().branches[0].encoder
    hidden_states = list(encoder.hidden_states([encoder.extract_waveform_features(waveform)]))
    actual = hidden_states[-1][0].mean(0)

    relative_error = float((expected - actual).norm() / expected.norm())
    check_condition(
        relative_error < MAX_RELATIVE_ERROR,
        f"Before training, the relative error between the two encoders' outputs is {relative_error:.1g}.",
    )


def load_trainer(options: argparse.Namespace, temporary_directory: Path) -> BrainTrainer:
    """Return the trainer of the recipe in `options`, with its run directory in `temporary_directory`."""
    overrides = format_arguments(
        data_folder=options.emodb,
        speech_encoder=options.encoder,
        noprogressbar=True,
        number_of_epochs=options.epochs + 1,
        schedule="constant",
        class_balanced=False,
        device=options.device,
        precision=options.precision,
        batch_size=options.batch_size,
        output_folder=temporary_directory / "run",
        cache_folder=options.cache or temporary_directory / "cache",
    )
    if options.dropout:
        overrides += format_arguments(speech_dropout=options.dropout)
    trainer = Experiment(load_recipe(options.recipe, overrides)).load_trainer()
    if not isinstance(trainer, BrainTrainer):
        raise SystemExit(f"--recipe {options.recipe} does not train by gradient descent. Pass a fine-tuning recipe.")
    return trainer


def time_setup(trainer: BrainTrainer) -> None:
    """Fill the feature cache of `trainer`, initialize its head if that is a `RidgeHead`, and print the durations."""
    clip_count = len(trainer.dataset.segments)
    cache_seconds = time_call(trainer.cache_features).seconds
    print(f"Caching the convolutions of {clip_count} clips, once for all folds: {cache_seconds:.0f} s.")
    if not isinstance(trainer.model.head, RidgeHead):
        return

    fold = trainer.dataset.folds[0]
    split = FoldSplit(1, fold.train, fold.valid, trainer.run.directory)
    initialize_head = partial(trainer.initialize_ridge_head, split)
    cold_seconds, hyperparameters = time_call(initialize_head)
    warm_seconds = time_call(initialize_head).seconds  # reuses the cached design matrix, as later folds do
    print(
        f"Fitting the head: {cold_seconds:.0f} s for the first fold, {warm_seconds:.0f} s for each later one, "
        f"{hyperparameters}."
    )


def print_epoch_times(baseline_brain: TimedBrain, package_brain: TimedBrain) -> None:
    """Print the epoch durations and last losses of `baseline_brain` and `package_brain`, and the speedup."""
    print("| Implementation | Median epoch | Fastest | Slowest | Warm-up epoch | Last loss |")
    for name, brain in {"SpeechBrain's lobe": baseline_brain, "speechbrain_ser": package_brain}.items():
        warmup_seconds, *measured_seconds = brain.epoch_seconds
        durations = [brain.compute_median_seconds(), min(measured_seconds), max(measured_seconds), warmup_seconds]
        cells = [f"{seconds:.2f} s" for seconds in durations]
        print(f"| {name} | {' | '.join(cells)} | {brain.last_loss:.3f} |")
    print(f"Speedup: {baseline_brain.compute_median_seconds() / package_brain.compute_median_seconds():.2f}x")


def run_benchmark(options: argparse.Namespace, temporary_directory: Path) -> None:
    """Train both implementations with `options` in `temporary_directory`, and print their timings."""
    trainer = load_trainer(options, temporary_directory)
    time_setup(trainer)

    segments = trainer.dataset.segments
    rows = select_rows(segments, options.batches, options.batch_size)
    baseline_batches = load_baseline_batches(trainer, rows)
    baseline_brain = create_baseline_brain(trainer, options.encoder, temporary_directory)
    check_encoder_parity(trainer, baseline_brain.modules.model, rows[0])

    split = FoldSplit(1, train=rows, valid=rows[:0], directory=trainer.run.directory)
    package_brain = train_interleaved(trainer, split, partial(baseline_brain.train_epoch, baseline_batches))
    check_condition(
        package_brain.optimizer_step == baseline_brain.optimizer_step,
        f"Both implementations ran {baseline_brain.optimizer_step} optimizer steps.",
    )

    audio_seconds = segments["duration"].iloc[rows].sum()
    print(f"{len(rows)} clips, {audio_seconds:.0f} s of audio, {package_brain.device}, {trainer.runtime.precision}")
    print_epoch_times(baseline_brain, package_brain)


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emodb", type=Path, required=True, help="the EmoDB directory")
    parser.add_argument("--recipe", default="recipes/EmoDB/speech/fine_tuning.yaml", help="the YAML file to train")
    parser.add_argument(
        "--encoder",
        default="facebook/wav2vec2-base-960h",
        help="a wav2vec2 checkpoint, or `random` for FR-3K's architecture with random weights",
    )
    parser.add_argument("--batches", type=int, default=3, help="batches per epoch; EmoDB has 66 batches of 8 clips")
    parser.add_argument("--batch_size", type=int, default=8, help="clips per batch")
    parser.add_argument("--epochs", type=int, default=3, help="timed epochs per implementation, after a warm-up epoch")
    parser.add_argument("--dropout", help="overrides the dropout of both encoders; `null` selects the checkpoint's")
    parser.add_argument("--cache", type=Path, help="a persistent cache_folder; by default the cache starts empty")
    parser.add_argument("--device", default="cpu", help="the device of both implementations")
    parser.add_argument("--precision", default="auto", help="the precision of both implementations")
    return parser.parse_args()


def main() -> None:
    """Run the benchmark in a temporary directory."""
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary_directory:
        if options.encoder == "random":
            from benchmarks.full_size import save_random_speech_encoder  # imports tests.support

            options.encoder = save_random_speech_encoder(Path(temporary_directory))
        run_benchmark(options, Path(temporary_directory))


if __name__ == "__main__":
    main()
