"""The `usage` entry of `model.json`: the properties of the training inputs that inference must reproduce."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# The fields that select the transcript, each with the recipe key that sets it.
TRANSCRIPT_KEYS = {
    "transcripts": "transcripts",
    "asr_model": "asr_model",
    "asr_folder_digest": "asr_model",
    "language": "language",
}


@dataclass(frozen=True)
class Usage:
    """The inputs that a model was trained on.

    Arguments
    ---------
    language : str or None
        The language code of the speech.
    transcripts : str or None
        "manual" or "automatic". None for a model without a text encoder.
    asr_model : str or None
        The hub name of the ASR model, or the name of its directory without the path.
    asr_folder_digest : str or None
        The digest of the ASR model's directory. None if `asr_model` is a hub name.
    context_turns : int
        The number of preceding turns that the text encoder reads.
    segment_seconds : float or None
        The 99th percentile of the training segments' durations. None if no audio was read.
    synthetic : bool
        Whether the training data was synthetic.
    int8 : bool or None
        Whether every speech encoder was frozen and run in int8. None for a model without a speech encoder.
    """

    language: str | None
    transcripts: str | None
    asr_model: str | None
    asr_folder_digest: str | None
    context_turns: int
    segment_seconds: float | None
    synthetic: bool
    int8: bool | None

    @property
    def reads_text(self) -> bool:
        """Whether the model has a text encoder."""
        return self.transcripts is not None


def _get_last_set_value(usages: Sequence[Usage], field_name: str) -> Any:
    """Return the last non-empty value of `field_name` in `usages`, or the first value if all are empty."""
    values = [getattr(usage, field_name) for usage in usages]
    return next((value for value in reversed(values) if value), values[0])


def merge_usages(usages: Sequence[Usage]) -> Usage:
    """Compute the inputs that an ensemble needs from those of its members.

    Arguments
    ---------
    usages : Sequence[Usage]
        The usage of each member.

    Returns
    -------
    Usage
        The transcript fields all come from the last member that reads text. `context_turns` is the maximum,
        and `int8` is true if every speech encoder was trained in int8.
    """
    text_usages = [usage for usage in usages if usage.reads_text]
    transcript_usages = text_usages[-1:] or usages
    int8_flags = [usage.int8 for usage in usages if usage.int8 is not None]
    return Usage(
        language=_get_last_set_value(transcript_usages, "language"),
        transcripts=_get_last_set_value(transcript_usages, "transcripts"),
        asr_model=_get_last_set_value(transcript_usages, "asr_model"),
        asr_folder_digest=_get_last_set_value(transcript_usages, "asr_folder_digest"),
        context_turns=max(usage.context_turns for usage in usages),
        segment_seconds=_get_last_set_value(usages, "segment_seconds"),
        synthetic=any(usage.synthetic for usage in usages),
        int8=all(int8_flags) if int8_flags else None,
    )


def describe_conflict(key: str, values: Mapping[str, Hashable]) -> str | None:
    """Return a message that lists the `values` of `key` by model name, or None if they are all equal."""
    if len(set(values.values())) <= 1:
        return None
    formatted_values = ", ".join(f"{value!r} in {name}" for name, value in values.items())
    return f"{key} differs: {formatted_values}"


def find_input_conflict(usages: Mapping[str, Usage]) -> str | None:
    """Find a setting for which the members of an ensemble cannot share one transcript and one context.

    Arguments
    ---------
    usages : Mapping[str, Usage]
        The usage of each member, by the name to use in the message.

    Returns
    -------
    str or None
        A message that names the recipe key and the members, or None if there is no conflict.
    """
    text_usages = {name: usage for name, usage in usages.items() if usage.reads_text}
    # Manual transcripts do not depend on the ASR model or its language.
    if any(usage.transcripts == "automatic" for usage in text_usages.values()):
        for field_name, recipe_key in TRANSCRIPT_KEYS.items():
            values = {name: getattr(usage, field_name) for name, usage in text_usages.items()}
            conflict = describe_conflict(recipe_key, values)
            if conflict:
                return conflict
    turn_counts = {name: usage.context_turns for name, usage in text_usages.items() if usage.context_turns}
    return describe_conflict("text_context_turns", turn_counts)
