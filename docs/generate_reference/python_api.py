"""The page of the public Python interface, from docstrings. A member is public only if this module lists it."""

from collections.abc import Iterable

from docs.generate_reference import docstrings, markdown
from speechbrain_ser import (
    AnalysisResult,
    EmotionClassifier,
    EncoderClassifier,
    InputError,
    Prediction,
    SweepResult,
    TrainingResult,
    analyze,
    train,
)
from speechbrain_ser.corpora.corpus import Corpus, from_rows
from speechbrain_ser.inference.encoder_classifier import ClassifierOutput
from speechbrain_ser.inference.events import Event
from speechbrain_ser.inference.streaming import Stream
from speechbrain_ser.models.encoders.base import Encoder
from speechbrain_ser.models.pooling import Pooling
from speechbrain_ser.models.waveform import WaveformEncoder
from speechbrain_ser.training import EmotionBrain
from speechbrain_ser.training.batch import EmotionBatch

CLASSIFIER_METHODS = ("from_hparams", "classify_file", "classify_batch", "classify_text", "encode_batch", "stream")
CLASSIFIER_ATTRIBUTES = ("labels", "targets")
ENCODER_CLASSIFIER_METHODS = ("from_hparams", "classify_file", "classify_batch", "encode_batch")
STREAM_METHODS = ("push", "close")
ENCODER_METHODS = ("hidden_states", "from_windows")
ENCODER_ATTRIBUTES = ("width", "state_count", "mode")
BRAIN_METHODS = (
    "build_modules",
    "compute_forward",
    "compute_objectives",
    "compute_valid_metrics",
    "init_optimizers",
    "get_classes",
    "encode_classes",
)
RESULT_PROPERTIES = {
    TrainingResult: ("model_directory", "report_path", "metrics", "predictions", "summary"),
    SweepResult: ("summary",),
}
ANALYSIS_ATTRIBUTES = ("index", "segments", "failures", "page_path")
POOLING_ATTRIBUTES = ("width", "layer")

INTRODUCTION = """
This page lists the public Python interface. Anything else in the package may change between releases.
[Predict and export](../guides/predict-and-export.md) and [Stream and serve](../guides/stream-and-serve.md) have
complete examples.
"""
IMPORT_EXAMPLE = "from speechbrain_ser import EmotionClassifier, InputError, Prediction, analyze, train"
STREAM_NOTE = "[`EmotionClassifier.stream`](#emotionclassifierstream) creates one."
EXTENSIONS_INTRODUCTION = """
A recipe can name your own Brain, encoder, pooling, fusion, head or corpus reader.
[Write your own Brain](../guides/write-a-brain.md) and [Modify the recipe](../guides/modify-the-recipe.md) have
examples. A head, a pooling or a fusion can be any torch module.
Its constructor receives those of these arguments that it declares, and its other arguments must be plain values that
are given by name, because `model.json` stores them.
"""
SUPPLIED_ARGUMENT_ROWS = (
    ("Head", "`widths`, `classes`; or `input_size`, `n_neurons`", "(clips, width)", "(clips, classes) logits"),
    ("Pooling module", "`width`, `input_dim` or `input_size`", "The last state, (1, frames, width)", "A vector"),
    ("`Pooling` subclass", "`width`, `states`", "(states, 2, width) statistics for each clip", "(clips, width)"),
    ("Fusion, which sets its own `widths`", "`widths`", "(clips, width) for each branch", "(clips, sum(widths))"),
)
ENCODER_NOTE = """
`hidden_states` receives the result of `from_windows` for each clip, which by default has shape (windows, samples).
"""
READER_DESCRIPTION = """
If `corpus` names a module of yours, its `read` function is called. `settings` has the keys of the
[Corpus](configuration.md#corpus), [Tables](configuration.md#tables) and [Data](configuration.md#data-and-folds)
sections as attributes, such as `settings.data_folder`.
"""


def _format_methods(documented_class: type, method_names: Iterable[str], heading_marker: str) -> list[str]:
    """Return a section for each of `method_names`, under a heading that starts with `heading_marker`."""
    blocks = []
    for name in method_names:
        blocks.append(f"{heading_marker} {documented_class.__name__}.{name}")
        blocks += docstrings.format_callable(name, getattr(documented_class, name))
    return blocks


def _format_import(module_name: str, names: str) -> str:
    return markdown.format_code_block(f"from speechbrain_ser.{module_name} import {names}", "python")


def _format_inference_interface() -> list[str]:
    blocks = ["## EmotionClassifier", *docstrings.format_callable("EmotionClassifier", EmotionClassifier)]
    blocks += docstrings.format_attributes(EmotionClassifier, CLASSIFIER_ATTRIBUTES)
    blocks += _format_methods(EmotionClassifier, CLASSIFIER_METHODS, "###")

    blocks += ["## Prediction", *docstrings.format_summary(Prediction), *docstrings.format_attributes(Prediction)]

    blocks += ["## EncoderClassifier", *docstrings.format_summary(EncoderClassifier)]
    blocks += _format_methods(EncoderClassifier, ENCODER_CLASSIFIER_METHODS, "###")
    blocks += ["### ClassifierOutput", *docstrings.format_summary(ClassifierOutput)]
    blocks += docstrings.format_attributes(ClassifierOutput)

    blocks += ["## Stream", *docstrings.format_summary(Stream), STREAM_NOTE]
    blocks += _format_methods(Stream, STREAM_METHODS, "###")

    blocks += ["## Event", *docstrings.format_summary(Event), *docstrings.format_attributes(Event)]
    blocks += ["## InputError", *docstrings.format_summary(InputError)]
    return blocks


def _format_command_functions() -> list[str]:
    blocks = ["## train", *docstrings.format_callable("train", train)]
    for result_class, property_names in RESULT_PROPERTIES.items():
        blocks += [f"### {result_class.__name__}", *docstrings.format_summary(result_class)]
        blocks += docstrings.format_attributes(result_class)
        blocks += docstrings.format_properties(result_class, property_names)

    blocks += ["## analyze", *docstrings.format_callable("analyze", analyze)]
    blocks += ["### AnalysisResult", *docstrings.format_summary(AnalysisResult)]
    blocks += docstrings.format_attributes(AnalysisResult, ANALYSIS_ATTRIBUTES)
    return blocks


def _format_extension_points() -> list[str]:
    blocks = ["## Extension points", *markdown.format_paragraphs(EXTENSIONS_INTRODUCTION)]
    blocks.append(markdown.format_table(["Component", "Supplied arguments", "Input", "Output"], SUPPLIED_ARGUMENT_ROWS))

    blocks += ["### EmotionBrain", _format_import("training", "EmotionBrain"), *docstrings.format_summary(EmotionBrain)]
    blocks += docstrings.format_attributes(EmotionBrain)
    blocks += _format_methods(EmotionBrain, BRAIN_METHODS, "####")
    blocks += [
        "### EmotionBatch",
        *docstrings.format_summary(EmotionBatch),
        *docstrings.format_attributes(EmotionBatch),
    ]

    blocks += ["### WaveformEncoder", _format_import("models.waveform", "WaveformEncoder")]
    blocks += docstrings.format_summary(WaveformEncoder)
    blocks += markdown.format_paragraphs(ENCODER_NOTE)
    blocks += docstrings.format_attributes(Encoder, ENCODER_ATTRIBUTES)
    blocks += _format_methods(WaveformEncoder, ENCODER_METHODS, "####")

    blocks += ["### Pooling", _format_import("models.pooling", "Pooling")]
    blocks += docstrings.format_summary(Pooling)
    blocks += docstrings.format_attributes(Pooling, POOLING_ATTRIBUTES)

    blocks += ["### Corpus readers", markdown.format_code_block("def read(settings) -> Corpus: ...", "python")]
    blocks += markdown.format_paragraphs(READER_DESCRIPTION)
    blocks.append(_format_import("corpora.corpus", "Corpus, from_rows"))
    blocks += ["#### Corpus", *docstrings.format_callable("Corpus", Corpus)]
    blocks += ["#### from_rows", *docstrings.format_callable("from_rows", from_rows)]
    return blocks


def render_page() -> list[str]:
    """Return the blocks of python-api.md."""
    return [
        "# Python API",
        *markdown.format_paragraphs(INTRODUCTION),
        markdown.format_code_block(IMPORT_EXAMPLE, "python"),
        *_format_inference_interface(),
        *_format_command_functions(),
        *_format_extension_points(),
    ]
