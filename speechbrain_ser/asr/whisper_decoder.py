"""Whisper's transcription of windows of up to 30 s, by batched greedy search or by beam search."""

import copy
import math
import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from speechbrain_ser.arrays import Samples
from speechbrain_ser.audio.recording import SAMPLE_RATE
from speechbrain_ser.errors import InputError
from speechbrain_ser.models.encoders.loading import (
    load_generation_config,
    load_network,
    load_pretrained,
    load_tokenizer,
    suppress_logging,
)
from speechbrain_ser.models.encoders.spectrogram import LogMel
from speechbrain_ser.models.encoders.waveform import FRAME_SAMPLES, SPEECH_LEVEL, WINDOW_SAMPLES
from speechbrain_ser.models.encoders.whisper import run_convolutional_stem
from speechbrain_ser.models.kernels.onednn import prepack_weights
from speechbrain_ser.models.runtime import Runtime

TOKENS_PER_SECOND = 16  # exceeds any real speech, even in scripts that need several tokens for a letter
EXTRA_TOKEN_COUNT = 10
MAX_TOKENS = 440
WINDOW_FRAMES = WINDOW_SAMPLES // FRAME_SAMPLES
MARGIN_FRAMES = 25  # of the silence after the speech, which are not subsampled
SILENCE_STRIDE = 7
NUMERAL_PATTERN = re.compile(r"[0-9$%]")
LANGUAGE_TOKEN_PATTERN = re.compile(r"<\|[a-z]{2,3}\|>")
MULTILINGUAL_VOCABULARY_SIZE = 51_865  # English-only models have one token fewer
# A repetition loop must reach both minimums, so that "no, no, no, no" is not one.
MIN_LOOP_REPETITIONS = 4
MIN_LOOP_TOKENS = 16


class Hypothesis(NamedTuple):
    """A window's transcript, Whisper's probability that it has no speech, and its mean token log-probability."""

    text: str
    no_speech_probability: float
    mean_log_probability: float


class _SearchResult(NamedTuple):
    token_ids: list[int]
    mean_log_probability: float


def find_loop_start(token_ids: Sequence[int]) -> int | None:
    """Return the index at which a repetition loop that ends `token_ids` starts its second period, or None."""
    for period in range(1, len(token_ids) // MIN_LOOP_REPETITIONS + 1):
        repetition_count = max(MIN_LOOP_REPETITIONS, math.ceil(MIN_LOOP_TOKENS / period))
        if list(token_ids[-period * repetition_count :]) == list(token_ids[-period:]) * repetition_count:
            return len(token_ids) - period * (repetition_count - 1)
    return None


def _truncate_first_loop(token_ids: list[int]) -> list[int]:
    """Cut `token_ids` after the first period of its earliest repetition loop, if it has one."""
    for length in range(len(token_ids) + 1):
        loop_index = find_loop_start(token_ids[:length])
        if loop_index is not None:
            return token_ids[:loop_index]
    return token_ids


def _fill_prompt_token_ids(generation_config: Any, vocabulary: dict[str, int], vocabulary_size: int) -> None:
    """Take from the tokenizer's `vocabulary` the token IDs that a fine-tuned model's `generation_config` lacks."""
    if generation_config.decoder_start_token_id is None:
        generation_config.decoder_start_token_id = vocabulary["<|startoftranscript|>"]
    if getattr(generation_config, "no_timestamps_token_id", None) is None:
        generation_config.no_timestamps_token_id = vocabulary["<|notimestamps|>"]
    is_multilingual = getattr(generation_config, "is_multilingual", vocabulary_size >= MULTILINGUAL_VOCABULARY_SIZE)
    if is_multilingual and not getattr(generation_config, "lang_to_id", None):
        language_tokens = sorted(filter(LANGUAGE_TOKEN_PATTERN.fullmatch, vocabulary))
        generation_config.lang_to_id = {token: vocabulary[token] for token in language_tokens}
    if getattr(generation_config, "lang_to_id", None) and not getattr(generation_config, "task_to_id", None):
        generation_config.task_to_id = {"transcribe": vocabulary["<|transcribe|>"]}


class WhisperDecoder:
    """A Whisper model that transcribes without timestamps or digits, and stops at repetition loops.

    It shares the features and the convolutions of `models.encoders.whisper`. Its encoder layers are transformers'
    own, since they accept the attention bias that `encode_window` needs, which packed attention does not.

    Arguments
    ---------
    source : str
        A directory, a hub name, or `name@commit`.
    language : str or None
        A code such as "fr", or None to detect the language of each window.
    runtime : Runtime
        The device and precision.
    setting_name : str
        The setting that `source` came from, for error messages.
    beam_count : int
        The beam size; 1 selects greedy search.
    """

    def __init__(
        self, source: str, language: str | None, runtime: Runtime, setting_name: str, beam_count: int = 1
    ) -> None:
        model_type = load_pretrained(transformers.AutoConfig.from_pretrained, source, setting_name).model_type
        if model_type != "whisper":
            raise InputError(f"{setting_name}: '{source}' is a {model_type} model, not Whisper.")
        self.device = runtime.device
        self.dtype = runtime.dtype
        self.beam_count = beam_count
        model = load_network(source, setting_name, "WhisperForConditionalGeneration")
        self.model = model.to(self.device, self.dtype).eval()
        prepack_weights(self.model, runtime)
        self.tokenizer = load_pretrained(load_tokenizer, source, setting_name)
        self.end_token_id = self.tokenizer.eos_token_id
        self.log_mel = LogMel(model.config.num_mel_bins).to(self.device)
        self.generation_config = self._load_generation_config(source, setting_name)

        self.language_token_ids: dict[str, int] = getattr(self.generation_config, "lang_to_id", None) or {}
        self.language_token_id = self.language_token_ids.get(f"<|{language}|>")
        if self.language_token_id is None and language not in (None, "en"):
            raise InputError(f"language: '{source}' does not support '{language}'. Use a code such as fr or en.")
        self.suppression_bias = self._create_suppression_bias()

        self._cross_attention_bias = torch.empty(0)  # (windows, frames), for the windows being decoded
        for layer in self.model.model.decoder.layers:
            layer.encoder_attn.register_forward_pre_hook(self._inject_cross_attention_bias, with_kwargs=True)

    def _load_generation_config(self, source: str, setting_name: str) -> Any:
        generation_config = load_pretrained(load_generation_config, source, setting_name)
        if generation_config is None:
            # Without generation_config.json, transformers derives the model's own from config.json.
            generation_config = copy.deepcopy(self.model.generation_config)
        try:
            _fill_prompt_token_ids(generation_config, self.tokenizer.get_vocab(), self.model.config.vocab_size)
        except KeyError as error:
            raise InputError(f"{setting_name}: the tokenizer of '{source}' lacks the special token {error}.") from error
        return generation_config

    def _create_suppression_bias(self) -> Tensor:
        """Return a logit bias of shape (vocabulary,) that is -inf for the tokens that must not be generated."""
        bias = torch.zeros(self.model.config.vocab_size, device=self.device)
        bias[self.end_token_id + 1 :] = -math.inf  # special tokens and timestamps
        bias[list(self.generation_config.suppress_tokens or [])] = -math.inf
        # Manual transcripts spell numbers out, and a text encoder trained on them must receive the same words.
        numeral_ids = [
            token_id for token, token_id in self.tokenizer.get_vocab().items() if NUMERAL_PATTERN.search(token)
        ]
        bias[numeral_ids] = -math.inf
        return bias

    def _inject_cross_attention_bias(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Add the `attention_mask` argument, which transformers does not pass to cross-attention."""
        return args, kwargs | {"attention_mask": self._cross_attention_bias[:, None, None]}

    def encode_window(self, samples: Samples) -> tuple[Tensor, Tensor]:
        """Run the encoder on a window, with its trailing silence subsampled.

        Whisper needs its input padded to 30 s with silence, but those frames are nearly identical. Only one in
        `SILENCE_STRIDE` is computed, and an attention bias gives it the weight of the frames that it replaces.

        Arguments
        ---------
        samples : Samples
            At most 30 s at 16 kHz, of shape (samples,).

        Returns
        -------
        states : Tensor
            The encoder's output, of shape (frames, width).
        attention_bias : Tensor
            The logarithm of the number of frames that each state represents, of shape (frames,).
        """
        encoder = self.model.model.encoder
        waveform = torch.tensor(samples, device=self.device)
        waveform = (waveform - waveform.mean()) * (SPEECH_LEVEL / (waveform.std(correction=0) + 1e-9))
        dense_frame_count = min(len(waveform) // FRAME_SAMPLES + MARGIN_FRAMES, WINDOW_FRAMES)
        # Two more frames keep the convolutions' edge effects out of the last dense frame.
        padded_length = min(dense_frame_count + 2, WINDOW_FRAMES) * FRAME_SAMPLES
        padded = functional.pad(waveform, (0, padded_length - len(waveform)))
        frames = run_convolutional_stem(encoder, self.log_mel(padded[None]).to(self.dtype))

        position_list = list(range(dense_frame_count))
        if dense_frame_count < WINDOW_FRAMES:
            position_list += range(dense_frame_count, WINDOW_FRAMES - 1, SILENCE_STRIDE)
            position_list.append(WINDOW_FRAMES - 1)
        positions = torch.tensor(position_list, device=self.device)
        represented_frame_counts = positions.diff(append=positions.new_tensor([WINDOW_FRAMES]))
        attention_bias = represented_frame_counts.log().to(self.dtype)
        frame_indices = positions.clamp_max(dense_frame_count - 1)
        frame_indices[-1] = -1  # Whisper relies on the edge effect of the convolutions in the window's last frame

        hidden = frames[:, frame_indices] + encoder.embed_positions.weight[positions]
        for layer in encoder.layers:
            hidden = layer(hidden, attention_bias[None, None, None])
        return encoder.layer_norm(hidden)[0], attention_bias

    def _compute_next_logits(self, token_ids: Tensor, encoder_states: Tensor, cache: Any) -> Tensor:
        """Append `token_ids`, of shape (windows, tokens), to `cache`, and return (windows, vocabulary) logits."""
        output = self.model.model.decoder(token_ids, encoder_hidden_states=encoder_states, cache=cache, use_cache=True)
        return self.model.proj_out(output.last_hidden_state[:, -1]).float()

    def _build_prompts(self, start_logits: Tensor) -> Tensor:
        """Return the (windows, tokens) IDs that follow the start token: language, task and no timestamps."""
        window_count = len(start_logits)
        no_timestamps_id = self.generation_config.no_timestamps_token_id
        if not self.language_token_ids:  # an English-only model
            return torch.full((window_count, 1), no_timestamps_id, device=self.device)
        if self.language_token_id is None:
            candidate_ids = torch.tensor(list(self.language_token_ids.values()), device=self.device)
        else:
            candidate_ids = torch.tensor([self.language_token_id], device=self.device)
        language_ids = candidate_ids[start_logits[:, candidate_ids].argmax(1), None]
        task_ids = candidate_ids.new_tensor([self.generation_config.task_to_id["transcribe"], no_timestamps_id])
        return torch.cat([language_ids, task_ids.expand(window_count, -1)], dim=1)

    def _compute_log_probabilities(self, logits: Tensor, is_first_token: bool) -> Tensor:
        """Suppress tokens in `logits`, of shape (sequences, vocabulary), and normalize the rest."""
        logits = logits + self.suppression_bias
        if is_first_token:
            logits[:, list(self.generation_config.begin_suppress_tokens or [])] = -math.inf
        return logits.log_softmax(-1)

    def _run_greedy_search(
        self, prompts: Tensor, encoder_states: Tensor, cache: Any, token_limits: list[int]
    ) -> list[_SearchResult]:
        """Decode all windows together, and remove each from the batch when it finishes."""
        sequences: list[list[int]] = [[] for _ in token_limits]
        log_probabilities: list[list[float]] = [[] for _ in token_limits]
        active_indices = list(range(len(token_limits)))
        input_ids = prompts
        is_first_token = True
        while active_indices:
            # The cache holds the cross-attention keys and values, so only the shape of the states matters.
            logits = self._compute_next_logits(input_ids, encoder_states[: len(active_indices)], cache)
            best_log_probabilities, best_ids = self._compute_log_probabilities(logits, is_first_token).max(-1)
            unfinished_rows = []
            step_results = zip(active_indices, best_ids.tolist(), best_log_probabilities.tolist(), strict=True)
            for row, (window_index, token_id, log_probability) in enumerate(step_results):
                sequence = sequences[window_index]
                sequence.append(token_id)
                log_probabilities[window_index].append(log_probability)
                loop_index = find_loop_start(sequence)
                if loop_index is not None:
                    del sequence[loop_index:]
                elif token_id != self.end_token_id and len(sequence) < token_limits[window_index]:
                    unfinished_rows.append(row)
            if 0 < len(unfinished_rows) < len(active_indices):
                cache.batch_select_indices(torch.tensor(unfinished_rows, device=self.device))
                self._cross_attention_bias = self._cross_attention_bias[unfinished_rows]
            active_indices = [active_indices[row] for row in unfinished_rows]
            input_ids = best_ids[unfinished_rows, None]
            is_first_token = False
        return [
            _SearchResult(sequence, fmean(token_log_probabilities))
            for sequence, token_log_probabilities in zip(sequences, log_probabilities, strict=True)
        ]

    def _run_beam_search(
        self, prompt: Tensor, encoder_states: Tensor, attention_bias: Tensor, token_limit: int
    ) -> _SearchResult:
        """Decode one window with transformers' beam search, which would keep computing a batch's finished windows."""
        self._cross_attention_bias = attention_bias[None]
        search_config = transformers.GenerationConfig(
            num_beams=self.beam_count,
            max_new_tokens=token_limit,
            early_stopping=True,
            decoder_start_token_id=int(prompt[0]),
            eos_token_id=self.end_token_id,
            pad_token_id=self.end_token_id,
            output_scores=True,
            return_dict_in_generate=True,
        )

        def process_logits(token_ids: Tensor, logits: Tensor) -> Tensor:
            return self._compute_log_probabilities(logits, is_first_token=token_ids.shape[1] == len(prompt))

        with suppress_logging():
            output = transformers.GenerationMixin.generate(
                self.model,
                generation_config=search_config,
                encoder_outputs=transformers.modeling_outputs.BaseModelOutput(encoder_states[None]),
                decoder_input_ids=prompt[None],
                logits_processor=[process_logits],
            )
        token_ids = output.sequences[0, len(prompt) :].tolist()
        return _SearchResult(_truncate_first_loop(token_ids), float(output.sequences_scores[0]))

    @torch.inference_mode()
    def transcribe_windows(self, windows: Sequence[Samples]) -> list[Hypothesis]:
        """Return one hypothesis for each of `windows`, which are waveforms of at most 30 s at 16 kHz."""
        window_states, attention_biases = zip(*map(self.encode_window, windows), strict=True)
        encoder_states = pad_sequence(list(window_states), batch_first=True)
        self._cross_attention_bias = pad_sequence(list(attention_biases), batch_first=True, padding_value=-math.inf)

        cache = transformers.EncoderDecoderCache(transformers.DynamicCache(), transformers.DynamicCache())
        start_ids = torch.full((len(windows), 1), self.generation_config.decoder_start_token_id, device=self.device)
        start_logits = self._compute_next_logits(start_ids, encoder_states, cache)
        no_speech_token_id = self.generation_config.no_timestamps_token_id - 1
        no_speech_probabilities = start_logits.softmax(-1)[:, no_speech_token_id].tolist()

        prompts = self._build_prompts(start_logits)
        token_limits = [
            min(EXTRA_TOKEN_COUNT + len(window) * TOKENS_PER_SECOND // SAMPLE_RATE, MAX_TOKENS) for window in windows
        ]
        if self.beam_count > 1:
            full_prompts = torch.cat([start_ids, prompts], dim=1)
            search_inputs = zip(full_prompts, window_states, attention_biases, token_limits, strict=True)
            results = [self._run_beam_search(*window_inputs) for window_inputs in search_inputs]
        else:
            results = self._run_greedy_search(prompts, encoder_states, cache, token_limits)

        hypotheses = []
        for result, no_speech_probability in zip(results, no_speech_probabilities, strict=True):
            text = self.tokenizer.decode(result.token_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
            hypotheses.append(Hypothesis(text.strip(), no_speech_probability, result.mean_log_probability))
        return hypotheses
