"""The errors that are reported as one message instead of a traceback."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

MAX_LISTED_ERRORS = 100
GENERAL_MEMORY_ADVICE = "Stop other processes, or use a machine with more memory."
_INFERENCE_MEMORY_ADVICE = "Use a smaller model or --asr_model; if the GPU is full, use --device cpu."
COMMAND_MEMORY_ADVICE = {
    "train": "Use a smaller encoder, fewer augmentations or fewer --jobs. Finished folds are kept.",
    "reproduce": "Use fewer --jobs, or a machine with more memory. Finished folds are kept.",
    "transcribe": "Use a smaller --model, fewer --beams or fewer --jobs; if the GPU is full, use --device cpu.",
    "analyze": "Use fewer --jobs or a smaller --asr_model; if the GPU is full, use --device cpu.",
    "serve": "Lower --max_streams or --max_minutes; if the GPU is full, use --device cpu.",
    "predict": _INFERENCE_MEMORY_ADVICE,
    "evaluate": _INFERENCE_MEMORY_ADVICE,
    "alerts": _INFERENCE_MEMORY_ADVICE,
}


class InputError(Exception):
    """An invalid input or setting. The message names the file, row or key."""


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the item of `candidates` closest to `name`, or "" if none is close."""
    matches = difflib.get_close_matches(name.lower(), list(candidates), n=1, cutoff=0.6)
    return f" Did you mean '{matches[0]}'?" if matches else ""


def raise_if_errors(source: object, messages: Sequence[str]) -> None:
    """Raise one `InputError` that names `source` and lists `messages`, unless `messages` is empty."""
    if not messages:
        return
    if len(messages) == 1:
        raise InputError(f"{source}: {messages[0]}")
    lines = [f"{source}: {len(messages)} errors", *messages[:MAX_LISTED_ERRORS]]
    if len(messages) > MAX_LISTED_ERRORS:
        lines.append(f"... and {len(messages) - MAX_LISTED_ERRORS} more")
    raise InputError("\n  ".join(lines))


def _is_out_of_memory(error: Exception) -> bool:
    """Detect a failed allocation. On a CPU, torch raises a plain `RuntimeError`, so only its message identifies it."""
    return isinstance(error, MemoryError) or "out of memory" in str(error) or "can't allocate memory" in str(error)


@contextmanager
def add_memory_advice(advice: str) -> Iterator[None]:
    """Attach a note to an out-of-memory error in the block. `describe_error` prefers it to the command's advice.

    Arguments
    ---------
    advice : str
        The settings that lower the memory use of the block.
    """
    try:
        yield
    except Exception as error:
        if _is_out_of_memory(error):
            error.add_note(advice)
        raise


def describe_error(error: Exception, command: str | None = None) -> str | None:
    """Describe an error that is caused by the input or the environment, not by a bug.

    Arguments
    ---------
    error : Exception
        The error.
    command : str or None
        The subcommand that failed, which selects the advice for an out-of-memory error.

    Returns
    -------
    str or None
        The message, or None if the error needs its traceback.
    """
    if isinstance(error, InputError | OSError):
        return str(error)
    if not _is_out_of_memory(error):
        return None
    notes = " ".join(getattr(error, "__notes__", []))
    advice = notes or COMMAND_MEMORY_ADVICE.get(command or "", GENERAL_MEMORY_ADVICE)
    return f"out of memory. {advice}"
