"""The page of the classes and functions that a recipe can name, from their docstrings."""

from types import ModuleType

from docs.generate_reference import docstrings, markdown
from speechbrain_ser import augment, models
from speechbrain_ser.config.settings import AUGMENTATION_NAMES

INTRODUCTION = """
A recipe names these classes and functions in its [object keys](configuration.md#objects), and sets their arguments
below the name. [Configure models](../guides/configure-models.md) explains how to choose among them.
"""
EXAMPLE = """
speech_pooling: !name:speechbrain_ser.models.AllLayerStatistics
    first: 3
    last: 8
wav_augment: !new:speechbrain_ser.augment.Noise
    snr_low: 5
"""
MODELS_NOTE = """
An argument without a default, such as `source`, `width`, `states`, `widths` or `classes`, is supplied when the model is
built. Hidden state 0 is the input of the encoder's first transformer layer.
"""
AUGMENT_NOTE = f"""
Each module maps 16 kHz waveforms of shape (batch, time) to the same layout. `speech_augment`, `speech_test_channel` and
`evaluate --conditions` take short names instead, which chain as in `speed+telephone`:
{markdown.format_names(AUGMENTATION_NAMES)}.
"""


def _format_module(module: ModuleType, note: str) -> list[str]:
    """Return a section that starts with `note`, and describes each name in `module.__all__`."""
    blocks = [f"## {module.__name__}", *markdown.format_paragraphs(note)]
    for name in module.__all__:
        blocks.append(f"### {name}")
        blocks += docstrings.format_callable(name, getattr(module, name))
    return blocks


def render_page() -> list[str]:
    """Return the blocks of components.md."""
    return [
        "# Components",
        *markdown.format_paragraphs(INTRODUCTION),
        markdown.format_code_block(EXAMPLE, "yaml"),
        *_format_module(models, MODELS_NOTE),
        *_format_module(augment, AUGMENT_NOTE),
    ]
