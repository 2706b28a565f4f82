"""The Python interface to a trained model."""

import logging
import threading
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from speechbrain_ser.arrays import Floats, Samples
from speechbrain_ser.audio.recording import SAMPLE_RATE, read_audio
from speechbrain_ser.audio.segment import Segment
from speechbrain_ser.config.model_source import resolve_model_directory
from speechbrain_ser.errors import InputError
from speechbrain_ser.inference.alert_detector import create_alert_detector
from speechbrain_ser.inference.optimization import optimize_for_inference
from speechbrain_ser.inference.options import ClassifierOptions
from speechbrain_ser.inference.speech_gate import find_rejections
from speechbrain_ser.inference.streaming import Stream
from speechbrain_ser.inference.transcription import TranscriberLoader
from speechbrain_ser.inference.utterance_batches import make_utterance_batches
from speechbrain_ser.inference.waveforms import (
    ArrayInput,
    check_batch_argument,
    convert_waveform,
    ensure_batch,
    remove_padding,
)
from speechbrain_ser.models.checkpoint_description import map_checkpoint_labels
from speechbrain_ser.models.encoders.base import Utterance
from speechbrain_ser.models.runtime import Runtime, configure_allocator
from speechbrain_ser.models.serialization import compute_model_fingerprint, load_description, restore_model
from speechbrain_ser.prediction import Prediction

if TYPE_CHECKING:  # the module imports transformers, which a speech-only model does not need
    from speechbrain_ser.asr.transcriber import Transcriber

logger = logging.getLogger(__name__)

TURN_SECONDS_RANGE = (2.0, 30.0)
TEXT_MODEL_TURN_SECONDS = 10.0  # a text-only model has no training audio to take a duration from


def _select_checkpoint_precision(precision: str) -> str:
    """Resolve `precision` for a transformers checkpoint, whose accuracy at a lower precision is unknown."""
    if precision == "int8":
        raise InputError("precision: a transformers checkpoint cannot run in int8. Use auto, fp32 or bf16.")
    return "fp32" if precision == "auto" else precision


class EmotionClassifier:
    """Predicts the emotion of clips from their audio, their transcripts or both.

    A clip's result does not depend on the other clips in its batch. One instance may be shared between threads.

    Arguments
    ---------
    source : str or Path
        A model directory such as `RUN/model`, a transformers audio-classification checkpoint, the hub id of either,
        or "starter" for the bundled model.
    device : str
        "auto", "cpu", "cuda:0" and so on. "auto" selects a GPU if there is one.
    precision : str
        The encoders' precision: "auto", "fp32", "bf16", "fp16" or "int8". For a transformers checkpoint, "auto" is
        "fp32".
    class_shares : Mapping[str, float] or None
        The class priors to assume, such as `{"neutral": 0.85}`. Omitted labels divide the remainder equally.
        They change the probabilities, but not the alerts.
    asr_model : str or None
        The Whisper model that provides missing transcripts. The default is the one that the training recipe named.
    language : str or None
        The language code for ASR. The default is the language of the training data.
    trust_code : bool
        Whether the model may run the Python code in its directory.
    keep_non_speech : bool
        Whether to predict an emotion for clips in which VAD detects no speech.
    label_map : Mapping[str, str or None] or None
        New names for the labels of a transformers checkpoint, such as `{"ang": "anger"}`. Labels that get the same
        name are merged, and None removes a label.

    Attributes
    ----------
    labels : list[str]
        The class labels. Empty for a regression model.
    targets : list[str]
        The regression targets. Empty for a classification model.
    reads_speech : bool
        Whether the model has a speech encoder.
    reads_text : bool
        Whether the model has a text encoder.

    Examples
    --------
    >>> classifier = EmotionClassifier.from_hparams(source="starter")
    >>> classifier.labels
    ['anger', 'fear', 'happiness', 'neutral', 'sadness']
    >>> prediction = classifier.classify_file("call.wav", start=12.0, stop=15.5, channel=0)
    >>> prediction.probabilities[prediction.label]  # doctest: +SKIP
    """

    def __init__(
        self,
        source: str | Path,
        device: str = "auto",
        precision: str = "auto",
        class_shares: Mapping[str, float] | None = None,
        asr_model: str | None = None,
        language: str | None = None,
        trust_code: bool = False,
        keep_non_speech: bool = False,
        label_map: Mapping[str, str | None] | None = None,
    ) -> None:
        self.model_directory = resolve_model_directory(source)
        self.keep_non_speech = keep_non_speech

        description = load_description(self.model_directory)
        if label_map:
            description = map_checkpoint_labels(description, label_map)
        if description.is_checkpoint:
            precision = _select_checkpoint_precision(precision)
        self.task = description.task
        self.labels = self.task.class_names
        self.targets = self.task.target_names
        self.usage = description.usage
        self.alert_threshold = description.alert_threshold
        if self.usage.synthetic:
            logger.warning("This model was trained on SYNTHETIC DATA, so its predictions for real calls are not valid.")

        self.runtime = Runtime.select(device, precision, bool(self.usage.int8))
        self.model = restore_model(description, self.model_directory, trust_code).to(self.runtime.device)
        self.model.output_transform = self.model.output_transform.with_class_priors(class_shares, self.model.labels)
        optimize_for_inference(self.model, str(self.runtime.device), precision)
        self.reads_speech = "speech" in self.model.modalities
        self.reads_text = "text" in self.model.modalities

        self._alert_detector = create_alert_detector(description, self.model.output_transform)
        self._transcriber_loader = TranscriberLoader.from_usage(self.usage, asr_model, language)
        self._lock = threading.RLock()  # tokenizers and the ASR model are stateful

    @classmethod
    def from_hparams(
        cls,
        source: str | Path,
        savedir: str | Path | None = None,
        run_opts: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Load a model, with the calling convention of SpeechBrain's pretrained interfaces.

        Unlike SpeechBrain's `from_hparams`, it reads `model.json` and no hyperparameter file, and it downloads to the
        hub cache instead of `savedir`.

        Arguments
        ---------
        source : str or Path
            A model directory, a hub id (`owner/name` or `owner/name@revision`), or "starter".
        savedir : str or Path or None
            Ignored.
        run_opts : Mapping[str, Any] or None
            Constructor arguments such as `device` and `precision`. SpeechBrain's other run options, such as `jit`,
            raise `TypeError`.
        **options
            Further constructor arguments. They take precedence over `run_opts`.

        Returns
        -------
        EmotionClassifier
            The loaded classifier.
        """
        arguments = dict(run_opts or {}) | options
        return cls(source, **arguments)

    def classify_file(
        self,
        path: str | Path,
        text: str | None = None,
        *,
        start: float | None = None,
        stop: float | None = None,
        channel: int | None = None,
        context: str = "",
    ) -> Prediction:
        """Classify an audio file, or one segment of it.

        Arguments
        ---------
        path : str or Path
            An audio file with any sample rate.
        text : str or None
            The transcript, for a model that reads text. None runs ASR, and "" means that the clip has no words.
        start : float or None
            The start of the segment, in seconds. The default is the start of the file.
        stop : float or None
            The end of the segment, in seconds. The default is the end of the file.
        channel : int or None
            The channel index, from 0. Required if the file's channels differ.
        context : str
            The transcripts of the preceding turns, for a model that was trained with dialogue context.

        Returns
        -------
        Prediction
            The result. For SpeechBrain's tuple of tensors, use `EncoderClassifier`.
        """
        segment = Segment(str(path), start or 0.0, np.inf if stop is None else stop, channel)
        (prediction,) = self.classify_batch([read_audio(segment)], texts=[text], contexts=[context])
        return prediction

    def classify_text(self, text: str, context: str = "") -> Prediction:
        """Classify the transcript `text` with a text-only model. `context` holds the preceding turns' transcripts."""
        if self.reads_speech:
            raise InputError("This model needs audio: use classify_file or classify_batch.")
        (prediction,) = self.classify_utterances([Utterance(None, text, context)])
        return prediction

    def classify_batch(
        self,
        wavs: ArrayInput,
        wav_lens: ArrayInput | None = None,
        *,
        sample_rate: int = SAMPLE_RATE,
        texts: Sequence[str | None] | None = None,
        contexts: Sequence[str] | None = None,
        skip_vad: bool = False,
    ) -> list[Prediction]:
        """Classify clips that are in memory.

        It takes the arguments of SpeechBrain's `classify_batch`, but returns a list of `Prediction`.
        `EncoderClassifier` returns SpeechBrain's `(out_prob, score, index, text_lab)`.

        Arguments
        ---------
        wavs : np.ndarray or torch.Tensor or list
            One clip of shape (samples,), a list of such clips, or a padded batch of shape (clips, samples).
            Samples are floats or integer PCM.
        wav_lens : np.ndarray or torch.Tensor or list or None
            For a padded batch, each clip's length as a fraction of the padded length, of shape (clips,).
        sample_rate : int
            The sample rate of `wavs`, in Hz.
        texts : Sequence[str or None] or None
            The transcript of each clip, for a model that reads text. None runs ASR, and "" means no words.
        contexts : Sequence[str] or None
            For each clip, the transcripts of the preceding turns.
        skip_vad : bool
            Whether to reject no clip, even a short or silent one.

        Returns
        -------
        list[Prediction]
            One result for each clip, in order. A clip that is too short, silent or without speech has a `reason`
            instead of an emotion.

        Examples
        --------
        >>> wavs = torch.zeros(2, 32000)
        >>> predictions = classifier.classify_batch(wavs, wav_lens=torch.tensor([1.0, 0.5]))
        >>> [prediction.reason for prediction in predictions]
        ['silent', 'silent']
        """
        waveforms = ensure_batch(wavs)
        clip_count = len(waveforms)
        check_batch_argument("wav_lens", wav_lens, clip_count)
        check_batch_argument("texts", texts, clip_count)
        check_batch_argument("contexts", contexts, clip_count)
        if wav_lens is not None:
            waveforms = remove_padding(waveforms, wav_lens)
        clips = [convert_waveform(waveform, sample_rate) for waveform in waveforms]

        transcripts = self._complete_transcripts(clips, [None] * clip_count if texts is None else texts)
        if contexts is None:
            contexts = [""] * clip_count
        utterances = [
            Utterance(clip, transcript, context)
            for clip, transcript, context in zip(clips, transcripts, contexts, strict=True)
        ]
        return self.classify_utterances(utterances, skip_vad)

    def encode_batch(self, wavs: ArrayInput, wav_lens: ArrayInput | None = None, **options: Any) -> Samples:
        """Compute the embeddings that the model's head receives.

        Arguments
        ---------
        wavs : np.ndarray or torch.Tensor or list
            As for `classify_batch`.
        wav_lens : np.ndarray or torch.Tensor or list or None
            As for `classify_batch`.
        **options
            The keyword arguments of `classify_batch`.

        Returns
        -------
        np.ndarray
            float32, of shape (clips, width), where SpeechBrain returns a tensor. A rejected clip's row is NaN.
        """
        missing_embedding = np.full(self.model.width, np.nan, np.float32)
        embeddings = [
            missing_embedding if prediction.embedding is None else prediction.embedding
            for prediction in self.classify_batch(wavs, wav_lens, **options)
        ]
        return np.array(embeddings, np.float32)

    def stream(self, sample_rate: int = SAMPLE_RATE, transcribe: bool = False, channels: int = 1) -> Stream:
        """Open a stream for live audio.

        Arguments
        ---------
        sample_rate : int
            The rate of the samples that will be pushed, in Hz.
        transcribe : bool
            Whether to set each event's `text` even if the model has no text encoder.
        channels : int
            The number of speakers in the call, each on their own channel. They share the dialogue context.

        Returns
        -------
        Stream
            A stream whose `push` takes arrays of shape (samples, channels), or (samples,) for one channel.
        """
        return Stream(self, sample_rate, transcribe, channels)

    @torch.inference_mode()
    def classify_utterances(self, utterances: Sequence[Utterance], skip_vad: bool = False) -> list[Prediction]:
        """Classify inputs that need no conversion or transcription.

        Arguments
        ---------
        utterances : Sequence[Utterance]
            The 16 kHz samples, transcript and context of each clip.
        skip_vad : bool
            Whether to reject no clip, even a short or silent one. Evaluation needs a prediction for every segment.

        Returns
        -------
        list[Prediction]
            One result for each utterance, in order.
        """
        rejections = {} if skip_vad else find_rejections(utterances, self.keep_non_speech)
        predictions = {index: Prediction(None, reason=reason) for index, reason in rejections.items()}
        accepted = {index: utterance for index, utterance in enumerate(utterances) if index not in rejections}
        for indices in make_utterance_batches(accepted, self.reads_speech):
            batch = [utterances[index] for index in indices]
            predictions.update(zip(indices, self._run_model(batch), strict=True))
        return [predictions[index] for index in range(len(utterances))]

    def _run_model(self, utterances: Sequence[Utterance]) -> list[Prediction]:
        with self._lock, self.runtime.autocast():
            output = self.model.run_utterances(utterances)
        batch_values = self.model.output_transform.apply(output.logits).cpu().numpy()
        embeddings = output.embeddings.cpu().numpy()

        predictions = []
        for utterance, values, embedding in zip(utterances, batch_values, embeddings, strict=True):
            text = utterance.text if self.reads_text else None
            prediction = self.task.create_prediction(values, text, embedding)
            if self._alert_detector is not None:
                prediction = replace(prediction, alert=self._alert_detector.detect_alert(values))
            predictions.append(prediction)
        return predictions

    # ASR

    @property
    def asr_model(self) -> str:
        """The hub name or directory of the Whisper model that provides missing transcripts."""
        return self._transcriber_loader.asr_model

    @property
    def language(self) -> str | None:
        """The language code for ASR."""
        return self._transcriber_loader.language

    @cached_property
    def transcriber(self) -> Transcriber:
        """The ASR model, loaded on first use."""
        return self._transcriber_loader.load_transcriber(self.runtime)

    def transcribe_clips(self, clips: Sequence[Samples], cached: bool = False) -> list[str]:
        """Return the transcript of each of the 16 kHz `clips`. The disk cache is used only if `cached` is true."""
        with self._lock:
            if cached:
                return self.transcriber.transcribe_cached(clips, None)
            return self.transcriber.transcribe_clips(clips)

    def _complete_transcripts(self, clips: Sequence[Samples], texts: Iterable[str | None]) -> list[str]:
        """Replace each None in `texts` with the clip's transcript, or with "" if the model reads no text."""
        texts = list(texts)
        transcripts = [text or "" for text in texts]
        missing_indices = [index for index, text in enumerate(texts) if text is None]
        if self.reads_text and missing_indices:
            hypotheses = self.transcribe_clips([clips[index] for index in missing_indices])
            for index, hypothesis in zip(missing_indices, hypotheses, strict=True):
                transcripts[index] = hypothesis
        return transcripts

    # Call analysis

    @property
    def fingerprint(self) -> str:
        """A digest of the model directory's descriptions and weights."""
        return compute_model_fingerprint(self.model_directory)

    @property
    def expected_class_priors(self) -> list[float] | None:
        """The class priors that replace those of the training set, from `class_shares` or from the model."""
        return self.model.output_transform.get_expected_priors()

    @property
    def max_turn_seconds(self) -> float:
        """The duration at which long speech is split: that of the longest training segments."""
        return float(np.clip(self.usage.segment_seconds or TEXT_MODEL_TURN_SECONDS, *TURN_SECONDS_RANGE))

    def create_context_buffer(self) -> deque[str]:
        """Return an empty buffer for the transcripts of as many preceding turns as the model reads."""
        return deque(maxlen=self.usage.context_turns)

    def compute_alert_scores(self, probabilities: Floats) -> Floats:
        """Return the alert score of each row of `probabilities`, or NaN if the model has no alert threshold."""
        if self._alert_detector is None:
            return np.full(len(probabilities), np.nan)
        return self._alert_detector.compute_scores(probabilities)


def load_classifier(options: ClassifierOptions) -> EmotionClassifier:
    """Load the model in `options` for a command, after configuring the memory allocator of the whole process."""
    configure_allocator()
    return EmotionClassifier(
        options.model_directory,
        device=options.device,
        precision=options.precision,
        class_shares=options.class_shares,
        asr_model=options.asr_model,
        language=options.language,
        trust_code=options.trust_code,
        keep_non_speech=options.keep_non_speech,
        label_map=options.label_map,
    )
