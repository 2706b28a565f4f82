"""The `export` command: a model as ONNX, with its output names, its tokenizer and an example script."""

import shutil
from pathlib import Path

import jinja2

from speechbrain_ser.errors import InputError
from speechbrain_ser.inference.onnx_export import export_onnx, find_text_encoder
from speechbrain_ser.models.serialization import load_description, restore_model
from speechbrain_ser.storage.atomic import write_json, write_text
from speechbrain_ser.storage.outputs import OutputDirectory

FORMAT_VERSION = 1  # of labels.json
OUTPUT_NAMES = ("model.onnx", "model.onnx.data", "labels.json", "tokenizer", "example.py", "README.md")
EXAMPLE_TEMPLATE_PATH = Path(__file__).with_name("example.py.jinja")


def _render_example(reads_speech: bool, max_token_count: int | None, with_context: bool, output_key: str) -> str:
    """Return the source of `example.py`. `max_token_count` is None for a model without a text encoder."""
    template = jinja2.Template(
        EXAMPLE_TEMPLATE_PATH.read_text(encoding="utf-8"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return template.render(
        reads_speech=reads_speech, max_token_count=max_token_count, with_context=with_context, output_key=output_key
    )


def export_model(model_directory: Path, output_directory: Path, trust_code: bool = False) -> None:
    """Export a saved model, so that it runs without torch.

    Arguments
    ---------
    model_directory : Path
        The directory of a model or an ensemble.
    output_directory : Path
        The directory for `model.onnx`, `labels.json`, `example.py`, the tokenizer and the model card.
    trust_code : bool
        Whether the model may import the modules that define its user components.
    """
    outputs = OutputDirectory("export", output_directory, [model_directory])
    outputs.check_writable(*OUTPUT_NAMES)
    description = load_description(model_directory)
    if description.is_checkpoint:
        raise InputError(
            f"{model_directory} is a transformers checkpoint, and export converts only models that this package "
            "trained. Use Hugging Face Optimum, or train a model with the checkpoint as speech_encoder."
        )
    model = restore_model(description, model_directory, trust_code)
    usage = description.usage
    text_encoder = find_text_encoder(model)
    with_context = bool(usage.context_turns)
    output_key = model.task.output_key

    with outputs.open_outputs() as staging_directory:
        export_onnx(model, staging_directory / "model.onnx", with_context)
        metadata = {"format_version": FORMAT_VERSION, output_key: model.labels, "synthetic_model": usage.synthetic}
        write_json(staging_directory / "labels.json", metadata)
        if text_encoder is not None:
            text_encoder.save_assets(staging_directory / "tokenizer")
        max_token_count = getattr(text_encoder, "max_token_count", None)
        example = _render_example("speech" in model.modalities, max_token_count, with_context, output_key)
        write_text(staging_directory / "example.py", example)
        model_card_path = model_directory / "README.md"
        if model_card_path.exists():
            shutil.copyfile(model_card_path, staging_directory / "README.md")
    print(f"Wrote {output_directory / 'model.onnx'}. {output_directory / 'example.py'} runs it without torch.")
