"""Baselines: Whisper's encoder in ONNX Runtime and OpenVINO, without padding, and pooled to per-layer statistics.

The graphs are exported from transformers' modules with the hub's weights, and share no code with this package. ONNX
Runtime's static int8 and OpenVINO's bf16 are omitted, because they are slower than these baselines.

OpenVINO pins an older NumPy than this package requires, but works with the newer one. This command ignores the pin,
and does not install OpenVINO's telemetry:

    pip install --no-deps openvino nncf pydot
"""

import contextlib
import queue
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scipy.fft
import torch
import transformers
from torch.nn import functional

from speechbrain_ser.arrays import Samples
from speechbrain_ser.storage.atomic import atomic_write

type InferenceFunction = Callable[[np.ndarray], Sequence[np.ndarray]]

ENCODER_SOURCE = "openai/whisper-small"
FEATURE_EXTRACTOR = transformers.WhisperFeatureExtractor()
MEL_FILTERS = FEATURE_EXTRACTOR.mel_filters.astype(np.float32)
HANN_WINDOW = torch.hann_window(FEATURE_EXTRACTOR.n_fft).numpy()
TARGET_RMS = 0.1


def compute_log_mel(clip: Samples) -> np.ndarray:
    """Normalize the level of `clip`, and return its (1, mel bins, frames) features without the extractor's overhead."""
    gain = TARGET_RMS / (clip.std() + 1e-9)
    normalized = (clip - clip.mean()) * gain
    padded = np.pad(normalized, len(HANN_WINDOW) // 2, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, len(HANN_WINDOW))
    frames = windows[:: FEATURE_EXTRACTOR.hop_length][:-1]
    power = np.abs(scipy.fft.rfft(frames * HANN_WINDOW)) ** 2
    log_mel = np.log10(np.maximum(power @ MEL_FILTERS, 1e-10))
    log_mel = np.maximum(log_mel, log_mel.max() - 8)
    return np.ascontiguousarray((log_mel.T[None] + 4) / 4)


class LayerStatistics(torch.nn.Module):
    """The first `layer_count` layers of the encoder, with mean and standard deviation pooling of each hidden state."""

    def __init__(self, layer_count: int) -> None:
        super().__init__()
        self.encoder = transformers.WhisperModel.from_pretrained(ENCODER_SOURCE, dtype=torch.float32).encoder
        del self.encoder.layers[layer_count:]
        self.eval()
        self.requires_grad_(False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Return the (1, embedding size) statistics of `features`, which has shape (1, mel bins, frames)."""
        encoder = self.encoder
        hidden = functional.gelu(encoder.conv1(features))
        hidden = functional.gelu(encoder.conv2(hidden)).transpose(1, 2)
        hidden_states = [hidden + encoder.embed_positions.weight[: hidden.shape[1]]]
        for layer in encoder.layers:
            hidden_states.append(layer(hidden_states[-1], None))
        hidden_states[-1] = encoder.layer_norm(hidden_states[-1])

        statistics = []
        for hidden_state in hidden_states:
            mean = hidden_state.mean(1)
            variance = ((hidden_state - mean) * (hidden_state - mean)).mean(1)
            statistics += [mean, variance.sqrt()]
        return torch.cat(statistics, 1)


class EncoderConverter:
    """Convert the encoder to each runtime's format on first use, and cache the result.

    Arguments
    ---------
    cache_directory : Path
        Receives one subdirectory for each format and layer count.
    calibration_clips : Sequence[Samples]
        The 16 kHz waveforms that calibrate static quantization. The first is also the example input of the export.
    layer_count : int
        The number of encoder layers to keep.
    """

    def __init__(self, cache_directory: Path, calibration_clips: Sequence[Samples], layer_count: int) -> None:
        self.cache_directory = cache_directory
        self.calibration_features = [compute_log_mel(clip) for clip in calibration_clips]
        self.layer_count = layer_count

    def get_model_path(self, format_name: str) -> Path:
        """Return the model file for `format_name`, such as "onnx_dynamic", converting it unless it is cached."""
        writers = {
            "onnx_fp32": self._write_onnx_fp32,
            "onnx_dynamic": self._write_onnx_dynamic,
            "openvino_fp32": self._write_openvino_fp32,
            "openvino_dynamic": self._write_openvino_dynamic,
            "openvino_static": self._write_openvino_static,
        }
        file_name = "model.onnx" if format_name.startswith("onnx") else "model.xml"
        model_directory = self.cache_directory / f"{format_name}_{self.layer_count}"
        if not model_directory.exists():
            with atomic_write(model_directory) as temporary_directory, contextlib.redirect_stdout(sys.stderr):
                temporary_directory.mkdir()
                writers[format_name](temporary_directory / file_name)
        return model_directory / file_name

    def _export_program(self) -> torch.export.ExportedProgram:
        module = LayerStatistics(self.layer_count)
        example_input = torch.tensor(self.calibration_features[0])
        dynamic_frame_axis = {2: torch.export.Dim.DYNAMIC}
        return torch.export.export(module, (example_input,), dynamic_shapes=(dynamic_frame_axis,))

    def _write_onnx_fp32(self, output_path: Path) -> None:
        from onnxruntime.transformers import optimizer

        program = torch.onnx.export(self._export_program(), opset_version=23)  # opset 23 has an Attention operator
        assert program is not None
        optimizer.optimize_by_fusion(program.model_proto, "bart").save_model_to_file(str(output_path))

    def _write_onnx_dynamic(self, output_path: Path) -> None:
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(
            self.get_model_path("onnx_fp32"),
            output_path,
            ["MatMul"],
            per_channel=True,
            reduce_range=True,  # 7-bit weights, as ONNX Runtime's documentation advises: 8 bits overflow without VNNI
            extra_options={"DefaultTensorType": 1},
        )

    def _write_openvino_fp32(self, output_path: Path) -> None:
        import openvino

        mel_bin_count = self.calibration_features[0].shape[1]
        model = openvino.convert_model(self._export_program(), input=[[1, mel_bin_count, -1]])
        openvino.save_model(model, output_path, compress_to_fp16=False)

    def _write_openvino_dynamic(self, output_path: Path) -> None:
        import nncf
        import openvino

        float_model = openvino.Core().read_model(self.get_model_path("openvino_fp32"))
        openvino.save_model(nncf.compress_weights(float_model), output_path, compress_to_fp16=False)

    def _write_openvino_static(self, output_path: Path) -> None:
        import nncf
        import openvino

        float_model = openvino.Core().read_model(self.get_model_path("openvino_fp32"))
        quantized_model = nncf.quantize(
            float_model,
            nncf.Dataset(self.calibration_features),
            model_type=nncf.ModelType.TRANSFORMER,
            subset_size=len(self.calibration_features),
        )
        openvino.save_model(quantized_model, output_path, compress_to_fp16=False)


def _load_onnx_model(model_path: Path, thread_count: int) -> list[InferenceFunction]:
    """Return one inference function for each thread. They share one single-threaded session."""
    import onnxruntime

    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, session_options, providers=["CPUExecutionProvider"])

    def run_session(features: np.ndarray) -> Sequence[np.ndarray]:
        return session.run(None, {"features": features})

    return [run_session] * thread_count


def _load_openvino_model(model_path: Path, thread_count: int, **properties: str) -> list[InferenceFunction]:
    """Return one inference function for each thread, each with its own inference request."""
    import openvino

    properties |= {
        "PERFORMANCE_HINT": "THROUGHPUT",
        "NUM_STREAMS": str(thread_count),
        "INFERENCE_NUM_THREADS": str(thread_count),
        "ENABLE_CPU_PINNING": "NO",
    }
    model = openvino.Core().compile_model(model_path, "CPU", properties)
    return [model.create_infer_request().infer for _ in range(thread_count)]


MODEL_LOADERS: dict[str, Callable[[Path, int], list[InferenceFunction]]] = {
    "onnx_dynamic": _load_onnx_model,
    "openvino_static": _load_openvino_model,
    "openvino_dynamic": partial(
        _load_openvino_model, INFERENCE_PRECISION_HINT="f32", DYNAMIC_QUANTIZATION_GROUP_SIZE="128"
    ),
}


class BaselineEncoder:
    """Run a converted encoder with one clip per thread, which is faster than intra-operator parallelism.

    Arguments
    ---------
    format_name : str
        A key of `MODEL_LOADERS`.
    converter : EncoderConverter
        Provides the model file.
    thread_count : int
        The size of `executor`, and the maximum number of concurrent `compute_embedding` calls.
    """

    def __init__(self, format_name: str, converter: EncoderConverter, thread_count: int) -> None:
        self.executor = ThreadPoolExecutor(thread_count)
        self._idle_functions: queue.SimpleQueue[InferenceFunction] = queue.SimpleQueue()
        load_model = MODEL_LOADERS[format_name]
        for run_inference in load_model(converter.get_model_path(format_name), thread_count):
            self._idle_functions.put(run_inference)

    def compute_embedding(self, clip: Samples) -> np.ndarray:
        """Return the per-layer statistics of the 16 kHz waveform `clip`, as one vector. This method is thread-safe."""
        run_inference = self._idle_functions.get()
        try:
            embeddings = run_inference(compute_log_mel(clip))[0]
            return embeddings[0]
        finally:
            self._idle_functions.put(run_inference)
