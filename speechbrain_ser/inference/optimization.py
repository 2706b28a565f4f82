"""One-time preparation of a loaded model's weights for fast inference."""

from torch import nn
from torch.nn.utils import parametrize

from speechbrain_ser.models.kernels.onednn import prepack_weights
from speechbrain_ser.models.model import BaseEmotionModel
from speechbrain_ser.models.runtime import Runtime


def optimize_for_inference(model: BaseEmotionModel, device: str, precision: str) -> None:
    """Prepare the encoders of `model` in place for `device` and `precision`. It cannot be trained afterwards."""
    for branch in model.branches:
        branch.drop_unread_layers()
        # With precision "auto", each member of an ensemble uses int8 only if it was trained in int8.
        runtime = Runtime.select(device, precision, branch.trained_in_int8)
        _convert_weights(branch.encoder, branch.encoder.select_runtime(runtime))


def _convert_weights(encoder: nn.Module, runtime: Runtime) -> None:
    """Apply once the conversions that weight normalization, autocast and the kernels would repeat for every clip."""
    prepacked_modules = set(prepack_weights(encoder, runtime))
    for module in list(encoder.modules()):
        if parametrize.is_parametrized(module, "weight"):
            parametrize.remove_parametrizations(module, "weight")
        if isinstance(module, nn.Linear | nn.Conv1d) and module not in prepacked_modules:
            module.to(runtime.dtype)
