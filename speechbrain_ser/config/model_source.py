"""Resolving `MODEL`, which is "starter", a directory or a hub id, to a local directory.

huggingface_hub is imported inside the functions, so that a local model does not wait for it.
"""

import logging
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from speechbrain_ser.config.pretrained import STARTER_DIRECTORY, get_revision, limit_hub_timeout, split_revision
from speechbrain_ser.errors import InputError, format_suggestion

logger = logging.getLogger(__name__)

DESCRIPTION_FILE = "model.json"
CHECKPOINT_CONFIG_FILE = "config.json"  # of a transformers checkpoint
HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?", re.ASCII)
CHECKPOINT_TEXT_SUFFIXES = (".json", ".py", ".md")


def resolve_model_directory(source: str | Path) -> Path:
    """Return the local directory of a model, and download it first if it is a hub model that is not cached.

    Arguments
    ---------
    source : str or Path
        "starter", a directory, or a hub id of the form `owner/name` or `owner/name@revision`. A `Path` is always a
        directory, and an existing directory takes precedence over a hub id.

    Returns
    -------
    Path
        An existing path. Loading validates its content. A directory in the hub cache must not be modified.
    """
    if source == "starter":
        return STARTER_DIRECTORY
    path = Path(source)
    if path.exists():
        return path
    if not (isinstance(source, str) and HUB_ID_PATTERN.fullmatch(source)):
        raise InputError(_describe_missing_path(path))

    cached_directory = _find_cached_snapshot(source)
    if cached_directory is not None:
        return cached_directory
    # `results/modle` is a mistyped path, and must not load the model of a hub user who is named `results`.
    if "@" not in source and path.parent.is_dir():
        raise InputError(f"{_describe_missing_path(path)} For the hub model of that name, write {source}@main.")
    return _download_snapshot(source)


def is_model_directory(directory: Path) -> bool:
    """Check whether `directory` holds a model of this package or a transformers checkpoint."""
    return any((directory / name).is_file() for name in (DESCRIPTION_FILE, CHECKPOINT_CONFIG_FILE))


def get_model_name(model_directory: Path) -> str:
    """Return a name for reports: `owner/name@commit` in the hub cache, otherwise the last two parts of the path."""
    directory = model_directory.resolve()
    repository_name = directory.parent.parent.name
    if directory.parent.name == "snapshots" and repository_name.startswith("models--"):
        hub_id = repository_name.removeprefix("models--").replace("--", "/")
        return f"{hub_id}@{directory.name}"
    return f"{directory.parent.name}/{directory.name}"


def _describe_missing_path(path: Path) -> str:
    """Return a message that `path` does not exist, with the closest name to its first missing part."""
    first_missing_path = next((part for part in reversed(path.parents) if not part.exists()), path)
    remainder = path.relative_to(first_missing_path)
    candidates = [str(sibling / remainder) for sibling in first_missing_path.parent.glob("*/")]
    existing_candidates = [candidate for candidate in candidates if Path(candidate).is_dir()]
    suggestion = format_suggestion(str(path), [*existing_candidates, "starter"])
    return f"The model directory {path} does not exist.{suggestion}"


def _select_model_files(source: str, file_names: Sequence[str]) -> list[str]:
    """Return those `file_names` of the repository `source` that loading reads."""
    if DESCRIPTION_FILE in file_names:
        return list(file_names)
    if CHECKPOINT_CONFIG_FILE in file_names:
        top_level_paths = [PurePosixPath(name) for name in file_names if "/" not in name]
        # A repository often holds its weights in several formats, and the checkpoints of its training too.
        weight_paths = [path for path in top_level_paths if path.suffix == ".safetensors"]
        weight_paths = weight_paths or [path for path in top_level_paths if path.match("pytorch_model*.bin")]
        text_paths = [path for path in top_level_paths if path.suffix in CHECKPOINT_TEXT_SUFFIXES]
        return [str(path) for path in text_paths + weight_paths]
    raise InputError(
        f"The hub repository {source} has neither {DESCRIPTION_FILE} nor {CHECKPOINT_CONFIG_FILE}, "
        "so it is not a speechbrain_ser model or a transformers checkpoint."
    )


def _find_cached_snapshot(source: str) -> Path | None:
    """Return the directory of the hub model `source` if all its files are cached. It makes no request."""
    from huggingface_hub import get_cached_repo_tree, snapshot_download
    from huggingface_hub.errors import CachedRepoTreeNotFoundError, HFValidationError, LocalEntryNotFoundError

    hub_id, revision = split_revision(source)
    try:
        file_names = [entry.path for entry in get_cached_repo_tree(hub_id, revision=revision)]
        model_files = _select_model_files(source, file_names)
        return Path(snapshot_download(hub_id, revision=revision, allow_patterns=model_files, local_files_only=True))
    except CachedRepoTreeNotFoundError, HFValidationError, LocalEntryNotFoundError:
        return None


def _download_snapshot(source: str) -> Path:
    """Download the files of the hub model `source` to the hub cache, and return their directory."""
    from huggingface_hub import HfApi, snapshot_download
    from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError, RevisionNotFoundError

    limit_hub_timeout()
    hub_id, revision = split_revision(source)
    try:
        # If the model is cached as an encoder, `main` must stay at that commit, or runs would change their weights.
        revision = get_revision(source) or revision
        model_files = _select_model_files(source, HfApi().list_repo_files(hub_id, revision=revision))
        logger.info("Downloading %s from the Hugging Face hub.", source)
        return Path(snapshot_download(hub_id, revision=revision, allow_patterns=model_files))
    except InputError:
        raise
    except GatedRepoError as error:
        raise InputError(f"The hub model {hub_id} is gated. Accept its terms, and run `hf auth login`.") from error
    except RevisionNotFoundError as error:
        raise InputError(f"The hub model {hub_id} has no revision '{revision}'.") from error
    except (RepositoryNotFoundError, HFValidationError) as error:
        raise InputError(
            f"{_describe_missing_path(Path(source))} The hub has no public model of that name either. "
            "A private model needs `hf auth login`."
        ) from error
    except Exception as error:  # offline mode and the HTTP client's errors share no base class
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"{_describe_missing_path(Path(source))} No hub model of that name is cached, and the download failed "
            f"({cause}). For a hub model, run `speechbrain-ser fetch {source}` with network access."
        ) from error
