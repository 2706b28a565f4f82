"""The libraries that the fork server imports once. The package is omitted, since a test may run an edited copy."""

import gc
import importlib

MODULE_NAMES = (
    "matplotlib.backends.backend_svg",
    "matplotlib.figure",
    "onnxruntime",
    "pandas",
    "scipy.stats",
    "speechbrain",
    "torch._dynamo",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.flaubert.modeling_flaubert",
    "transformers.models.flaubert.tokenization_flaubert",
    "transformers.models.wav2vec2.modeling_wav2vec2",
    "sacremoses",
)

gc.disable()
for module_name in MODULE_NAMES:
    importlib.import_module(module_name)
gc.freeze()  # a collection in a child would copy the pages of every object
gc.enable()
