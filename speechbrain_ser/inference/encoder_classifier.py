"""A trained model with the methods and results of SpeechBrain's `EncoderClassifier`."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from speechbrain_ser.audio.recording import read_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.inference.classifier import EmotionClassifier
from speechbrain_ser.inference.waveforms import ArrayInput
from speechbrain_ser.models.runtime import set_default_environment
from speechbrain_ser.prediction import Prediction


class ClassifierOutput(NamedTuple):
    """The result of SpeechBrain's classifiers.

    Attributes
    ----------
    out_prob : torch.Tensor
        The log-probability of each class, of shape (clips, classes).
    score : torch.Tensor
        The log-probability of the most probable class, of shape (clips,).
    index : torch.Tensor
        The index of that class, of shape (clips,).
    text_lab : list[str]
        The label of that class, for each clip.
    """

    out_prob: Tensor
    score: Tensor
    index: Tensor  # type: ignore[assignment]  # SpeechBrain's name, which hides `tuple.index`
    text_lab: list[str]


class EncoderClassifier:
    """Replaces `speechbrain.inference.classifiers.EncoderClassifier` in code that was written for it.

    SpeechBrain's result cannot express a rejected clip, so every clip is classified, even a silent one.

    Arguments
    ---------
    classifier : EmotionClassifier
        The model.

    Examples
    --------
    >>> classifier = EncoderClassifier.from_hparams(source="starter")
    >>> out_prob, score, index, text_lab = classifier.classify_file("clip.wav")
    """

    def __init__(self, classifier: EmotionClassifier) -> None:
        self.classifier = classifier
        self.device = classifier.runtime.device

    @classmethod
    def from_hparams(
        cls,
        source: str | Path,
        savedir: str | Path | None = None,
        run_opts: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Load a model. `source`, `savedir`, `run_opts` and `options` are those of `EmotionClassifier.from_hparams`."""
        return cls(EmotionClassifier.from_hparams(source, savedir, run_opts, **options))

    @cached_property
    def hparams(self) -> SimpleNamespace:
        """A namespace whose `label_encoder` is a SpeechBrain `CategoricalEncoder` of the columns of `out_prob`."""
        with set_default_environment(SB_DISABLE_QUIRKS="allow_tf32,disable_jit_profiling"):
            from speechbrain.dataio.encoder import CategoricalEncoder

        label_encoder = CategoricalEncoder()
        label_encoder.update_from_iterable(self.classifier.labels)
        label_encoder.expect_len(len(self.classifier.labels))
        return SimpleNamespace(label_encoder=label_encoder)

    def load_audio(self, path: str | Path, savedir: str | Path | None = None, *, channel: int | None = None) -> Tensor:
        """Read `path` as 16 kHz samples. A file whose channels differ needs `channel`. `savedir` is ignored."""
        return torch.tensor(read_audio(Segment(str(path), 0.0, np.inf, channel)), device=self.device)

    def classify_file(self, path: str | Path, **options: Any) -> ClassifierOutput:
        """Classify the audio file `path`, as a batch of one clip. `options` are those of `load_audio`."""
        return self.classify_batch([self.load_audio(path, **options)])

    def classify_batch(self, wavs: ArrayInput, wav_lens: ArrayInput | None = None, **options: Any) -> ClassifierOutput:
        """Classify clips that are in memory.

        Arguments
        ---------
        wavs : torch.Tensor
            A padded batch of shape (clips, samples) at 16 kHz, or one clip of shape (samples,).
        wav_lens : torch.Tensor or None
            Each clip's length as a fraction of the padded length, of shape (clips,).
        **options
            The keyword arguments of `EmotionClassifier.classify_batch`.

        Returns
        -------
        ClassifierOutput
            The tuple `(out_prob, score, index, text_lab)`.
        """
        self.classifier.task.require_classes("This model gives ratings, not classes. Use EmotionClassifier.")
        predictions = self._predict(wavs, wav_lens, options)
        rows = [list(prediction.probabilities.values()) for prediction in predictions]
        probabilities = torch.tensor(rows, device=self.device).reshape(len(rows), len(self.classifier.labels))
        out_prob = probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()
        score, index = out_prob.max(dim=-1)
        text_lab = [self.classifier.labels[class_index] for class_index in index.tolist()]
        return ClassifierOutput(out_prob, score, index, text_lab)

    __call__ = classify_batch

    def encode_batch(self, wavs: ArrayInput, wav_lens: ArrayInput | None = None, **options: Any) -> Tensor:
        """Return embeddings of shape (clips, 1, width). `wavs`, `wav_lens` and `options` are as in `classify_batch`."""
        embeddings = np.array([prediction.embedding for prediction in self._predict(wavs, wav_lens, options)])
        return torch.tensor(embeddings, device=self.device).unsqueeze(1)

    def _predict(self, wavs: ArrayInput, wav_lens: ArrayInput | None, options: Mapping[str, Any]) -> list[Prediction]:
        return self.classifier.classify_batch(wavs, wav_lens, skip_vad=True, **options)
