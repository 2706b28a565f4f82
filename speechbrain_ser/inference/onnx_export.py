"""A complete model as one ONNX graph, from samples and token IDs to calibrated probabilities or ratings."""

import contextlib
import copy
import io
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from speechbrain_ser.audio.recording import SAMPLE_RATE
from speechbrain_ser.errors import InputError
from speechbrain_ser.models.encoders.base import Encoder, Utterance
from speechbrain_ser.models.model import BaseEmotionModel

TRACED_SECONDS = 61  # several encoder windows, so that the window count stays dynamic
VERIFIED_SECONDS = (0.5, 3.1)
MAX_EXAMPLE_REPETITIONS = 10
TOLERANCE = 1e-3  # for probabilities, or for standardized ratings
ONNX_GATE_ORDER = [0, 3, 1, 2]  # from torch's (input, forget, cell, output) to (input, output, forget, cell)
VERBOSE_LOGGERS = ("torch.onnx", "onnxscript", "onnx_ir")


class _InferenceGraph(nn.Module):
    """Wraps a model to take one clip's raw inputs. The parameters of `forward` name the ONNX inputs."""

    def __init__(self, model: BaseEmotionModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, samples: Tensor | None = None, input_ids: Tensor | None = None, is_own: Tensor | None = None
    ) -> Tensor:
        """Return (outputs,) values for 16 kHz `samples` and `input_ids`. `is_own` is 0 for a context token."""
        features = []
        has_words = torch.zeros(1, dtype=torch.bool)
        for branch in self.model.branches:
            if branch.encoder.modality == "speech":
                features.append(branch.precompute_samples([samples]))
            else:
                assert input_ids is not None
                turn_mask = torch.ones_like(input_ids) if is_own is None else is_own
                tokens = torch.stack([input_ids, turn_mask])
                features.append(branch.precompute_features([tokens]))
                has_words = tokens[1].sum(0, keepdim=True) > getattr(branch.encoder, "special_token_count", 0)
        logits = self.model.run_features(features, has_words).logits
        return self.model.output_transform.apply(logits)[0]


def _stack_lstm_parameter(lstm: nn.LSTM, name: str) -> Tensor:
    """Stack both directions of the parameter `name`, with the gates in ONNX's order."""
    directions = torch.stack([getattr(lstm, f"{name}_l0"), getattr(lstm, f"{name}_l0_reverse")])
    return directions.unflatten(1, (4, -1))[:, ONNX_GATE_ORDER].flatten(1, 2)


class _OnnxLstm(nn.Module):
    """A bidirectional LSTM as ONNX's LSTM operator. Tracing `nn.LSTM` would unroll one step for each frame."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.hidden_size = lstm.hidden_size
        self.input_weight = nn.Buffer(_stack_lstm_parameter(lstm, "weight_ih"))
        self.state_weight = nn.Buffer(_stack_lstm_parameter(lstm, "weight_hh"))
        biases = [_stack_lstm_parameter(lstm, "bias_ih"), _stack_lstm_parameter(lstm, "bias_hh")]
        self.bias = nn.Buffer(torch.cat(biases, dim=1))

    def forward(self, frames: Tensor) -> tuple[Tensor, None]:
        """Map `frames` of shape (batch, frames, features) to (batch, frames, 2 * hidden_size), with no final state."""
        hidden_states = torch.onnx.ops.symbolic(
            "LSTM",
            (frames.transpose(0, 1), self.input_weight, self.state_weight, self.bias),
            {"hidden_size": self.hidden_size, "direction": "bidirectional"},
            dtype=frames.dtype,
            shape=(frames.shape[1], 2, frames.shape[0], self.hidden_size),
        )
        return hidden_states.permute(2, 0, 1, 3).flatten(2), None


def _replace_lstms(graph: _InferenceGraph) -> _InferenceGraph:
    """Return a copy of `graph` with `_OnnxLstm` for each LSTM, or `graph` itself if it has none."""
    lstms = {name: module for name, module in graph.named_modules() if isinstance(module, nn.LSTM)}
    if not lstms:
        return graph
    traceable_graph = copy.deepcopy(graph)
    for name, lstm in lstms.items():
        traceable_graph.set_submodule(name, _OnnxLstm(lstm).eval())
    return traceable_graph


def find_text_encoder(model: BaseEmotionModel) -> Encoder | None:
    """Return the text encoder of `model`, or None. Several raise `InputError`, since a graph has one token input."""
    encoders = [branch.encoder for branch in model.branches if branch.encoder.modality == "text"]
    if len(encoders) > 1:
        raise InputError("An ensemble with several text encoders cannot be exported. Export its members.")
    return encoders[0] if encoders else None


def _create_example_inputs(model: BaseEmotionModel, duration: float, with_context: bool) -> dict[str, Tensor]:
    """Create `duration` seconds of noise, and a transcript whose length grows with `duration`."""
    inputs = {}
    if "speech" in model.modalities:
        inputs["samples"] = torch.randn(round(duration * SAMPLE_RATE), generator=torch.Generator().manual_seed(0))
    text_encoder = find_text_encoder(model)
    if text_encoder is not None:
        text = "a b " * min(1 + int(duration), MAX_EXAMPLE_REPETITIONS)
        context = "c d" if with_context else ""
        input_ids, turn_mask = text_encoder.extract_frozen_features(Utterance(None, text, context))
        inputs["input_ids"] = input_ids.clone()
        if with_context:
            inputs["is_own"] = turn_mask.clone()
    return inputs


def _verify_export(graph: _InferenceGraph, path: Path, with_context: bool) -> None:
    """Compare the ONNX file at `path` with `graph`, at durations that were not traced."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    tolerance = graph.model.output_transform.scale_tolerance(TOLERANCE)
    for duration in VERIFIED_SECONDS:
        inputs = _create_example_inputs(graph.model, duration, with_context)
        (actual,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        expected = graph(**inputs).numpy()
        if not np.isclose(actual, expected, atol=tolerance).all():
            raise InputError(
                f"The ONNX graph's output differs from the model's for a clip of {duration} s, so it was not written."
            )


def export_onnx(model: BaseEmotionModel, path: Path, with_context: bool) -> None:
    """Write `model` to the ONNX file `path`, and verify it. `with_context` adds the input `is_own`."""
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError('export needs the onnx extra: pip install ".[onnx]"') from None

    graph = _InferenceGraph(model).eval()
    inputs = _create_example_inputs(model, TRACED_SECONDS, with_context)
    for logger_name in VERBOSE_LOGGERS:
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(
            _replace_lstms(graph),
            (),
            path,
            kwargs=inputs,
            dynamic_shapes={name: {0: torch.export.Dim.DYNAMIC} for name in inputs},
            output_names=[model.task.values_name],
        )
    _verify_export(graph, path, with_context)
