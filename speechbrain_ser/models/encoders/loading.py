"""Loading and validating pretrained networks and tokenizers, from the hub or a directory.

transformers is imported inside the functions, since importing it takes seconds.
"""

import functools
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from speechbrain_ser.config.model_source import CHECKPOINT_CONFIG_FILE, DESCRIPTION_FILE
from speechbrain_ser.config.pretrained import (
    find_local_file,
    get_revision,
    is_file_known_missing,
    limit_hub_timeout,
    split_revision,
)
from speechbrain_ser.errors import InputError
from speechbrain_ser.models.encoders.legacy_checkpoint import read_legacy_checkpoint
from speechbrain_ser.models.runtime import set_default_environment

UNUSED_WEIGHT_PREFIXES = ("masked_spec_embed", "pooler.")
GENERATION_CONFIG_FILE = "generation_config.json"
ZIP_SIGNATURE = b"PK\x03\x04"
TOKENIZER_TEST_SENTENCE = "Bonjour, j'appelle pour le père d'Hélène. Please send 2 ambulances!"


def _create_disabled_progress_bar(factory: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return factory(*args, **kwargs | {"disable": True})


@contextmanager
def suppress_logging() -> Iterator[None]:
    """Disable transformers' warnings, its progress bars, and its hub requests to convert `.bin` checkpoints."""
    import transformers

    previous_verbosity = transformers.logging.get_verbosity()
    previous_hook = transformers.logging.set_tqdm_hook(_create_disabled_progress_bar)
    transformers.logging.set_verbosity_error()
    try:
        with set_default_environment(DISABLE_SAFETENSORS_CONVERSION="1"):
            yield
    finally:
        transformers.logging.set_verbosity(previous_verbosity)
        transformers.logging.set_tqdm_hook(previous_hook)


def _summarize_error(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _diagnose_hub_connection(hub_name: str) -> str | None:
    """Return why the hub is unreachable, or None if it responds. transformers reports some outages as missing files."""
    import huggingface_hub
    from huggingface_hub.errors import HfHubHTTPError

    try:
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(hub_name, "config.json"))
    except HfHubHTTPError as error:
        status_code = error.response.status_code
        if status_code == HTTPStatus.TOO_MANY_REQUESTS or status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return f"HTTP status {status_code}"
    except Exception as error:  # offline mode and the HTTP client's errors share no base class
        return _summarize_error(error)
    return None


def _load_from_hub[Loaded](loader: Callable[..., Loaded], source: str) -> Loaded:
    """Load from the cache, and use the network only if that fails."""
    from huggingface_hub.utils import HFValidationError, validate_repo_id

    hub_name, commit = split_revision(source)
    try:
        validate_repo_id(hub_name)
    except HFValidationError:
        raise FileNotFoundError("it is neither a directory nor a valid hub name") from None
    # Completing a cached snapshot must not move `main` to a newer commit, whose other files are not cached.
    cached_commit = get_revision(source)
    if cached_commit or commit:
        loader = functools.partial(loader, revision=cached_commit or commit)
    try:
        return loader(hub_name, local_files_only=True)
    except (OSError, ValueError, TypeError) as error:
        cache_failure = _summarize_error(error)
    try:
        return loader(hub_name)
    except Exception as error:
        connection_failure = _diagnose_hub_connection(hub_name)
        if connection_failure is None:
            raise
        cache_status = f"its cached copy is unusable ({cache_failure})" if cached_commit else "it is not cached"
        raise ConnectionError(
            f"{cache_status}, and the hub is unreachable ({connection_failure}). "
            "Run `speechbrain-ser fetch` with network access, or use a directory that contains the model."
        ) from error


@suppress_logging()
def load_pretrained[Loaded](
    loader: Callable[..., Loaded], source: str, setting_name: str, trust_code: bool = False
) -> Loaded:
    """Call a `from_pretrained` function, on the cached copy if there is one, so that runs work offline.

    Arguments
    ---------
    loader : Callable
        Takes a hub name or directory, and the keyword arguments of `from_pretrained`.
    source : str
        A directory, a hub name, or `name@commit`.
    setting_name : str
        The setting that `source` came from, for error messages.
    trust_code : bool
        Whether the Python files of `source` may run.

    Returns
    -------
    Loaded
        The result of `loader`.
    """
    # `alerts` also writes a description into its copy of a transformers checkpoint.
    is_emotion_model = Path(source, DESCRIPTION_FILE).is_file() and not Path(source, CHECKPOINT_CONFIG_FILE).is_file()
    if source == "starter" or is_emotion_model:
        raise InputError(
            f"{setting_name}: '{source}' is a trained emotion model. To start from it, set pretrained_model instead."
        )
    limit_hub_timeout()
    loader = functools.partial(loader, trust_remote_code=trust_code)
    try:
        if Path(source).is_dir():
            return loader(source, local_files_only=True)
        return _load_from_hub(loader, source)
    except Exception as error:  # the hub client, torch and safetensors share no base class
        raise InputError(f"{setting_name}: cannot load '{source}': {_summarize_error(error)}") from error


@contextmanager
def _enable_legacy_checkpoints() -> Iterator[None]:
    """Make transformers read pre-zip `.bin` files, such as CamemBERT base's, with `read_legacy_checkpoint`."""
    from transformers import modeling_utils

    original_load_state_dict = modeling_utils.load_state_dict

    def load_state_dict(checkpoint_file: str, *args: Any, **kwargs: Any) -> Any:
        path = Path(checkpoint_file)
        try:
            with path.open("rb") as file:
                if path.suffix != ".safetensors" and file.read(len(ZIP_SIGNATURE)) != ZIP_SIGNATURE:
                    file.seek(0)
                    return read_legacy_checkpoint(file)
        except pickle.UnpicklingError as error:
            raise pickle.UnpicklingError(f"{path.name} is rejected: {error}") from error
        try:
            return original_load_state_dict(checkpoint_file, *args, **kwargs)
        except pickle.UnpicklingError as error:  # torch's message recommends running the file's code
            raise pickle.UnpicklingError(f"{path.name} is rejected: it contains objects other than tensors") from error

    with mock.patch.object(modeling_utils, "load_state_dict", load_state_dict):
        yield


def load_network_with_report(
    source: str, setting_name: str, architecture: str, trust_code: bool = False
) -> tuple[Any, dict[str, Any]]:
    """Load a transformers model in float32, without checking its weights.

    Arguments
    ---------
    source : str
        A directory, a hub name, or `name@commit`.
    setting_name : str
        The setting that `source` came from, for error messages.
    architecture : str
        The name of a model class in transformers.
    trust_code : bool
        Whether the Python files of `source` may run.

    Returns
    -------
    tuple[transformers.PreTrainedModel, dict[str, Any]]
        The model in evaluation mode, and transformers' report of its `missing_keys` and `unexpected_keys`.
    """
    import transformers

    loader = getattr(transformers, architecture).from_pretrained
    # With use_kernels, the first train() or eval() on CUDA downloads native code from the hub and runs it.
    loader = functools.partial(loader, dtype=torch.float32, output_loading_info=True, use_kernels=False)
    with _enable_legacy_checkpoints():
        network, loading_report = load_pretrained(loader, source, setting_name, trust_code)
    # A checkpoint's config can enable this, but only the recipe's gradient_checkpointing may.
    network.activation_checkpointing_disable()
    return network, loading_report


def load_network(
    source: str, setting_name: str, architecture: str = "AutoModel", unused_prefixes: tuple[str, ...] = ()
) -> Any:
    """Load a transformers model in float32, and reject a checkpoint that lacks weights.

    Arguments
    ---------
    source : str
        A directory, a hub name, or `name@commit`.
    setting_name : str
        The setting that `source` came from, for error messages.
    architecture : str
        The name of a model class in transformers.
    unused_prefixes : tuple[str, ...]
        Prefixes of the weights that the caller never uses, which the checkpoint may lack.

    Returns
    -------
    transformers.PreTrainedModel
        The model, in evaluation mode.
    """
    network, loading_report = load_network_with_report(source, setting_name, architecture)
    optional_prefixes = UNUSED_WEIGHT_PREFIXES + unused_prefixes
    missing_names = sorted(name for name in loading_report["missing_keys"] if not name.startswith(optional_prefixes))
    if missing_names:
        raise InputError(f"{setting_name}: '{source}' lacks {len(missing_names)} weights, such as {missing_names[0]}.")
    return network


def _matches_tokenizer_file(tokenizer: Any, tokenizer_file: Path) -> bool:
    import tokenizers

    reference = tokenizers.Tokenizer.from_file(str(tokenizer_file))
    reference.no_padding()
    reference.no_truncation()
    expected_ids = reference.encode(TOKENIZER_TEST_SENTENCE, add_special_tokens=False).ids
    return tokenizer.encode(TOKENIZER_TEST_SENTENCE, add_special_tokens=False) == expected_ids


@suppress_logging()
def load_tokenizer(source: str, **options: Any) -> Any:
    """Load a tokenizer that agrees with its tokenizer.json and with the model's vocabulary size.

    Arguments
    ---------
    source : str
        A directory or a hub name.
    **options
        Passed to `from_pretrained`.

    Returns
    -------
    transformers.PreTrainedTokenizerBase
        The tokenizer.
    """
    import transformers

    expected_size = transformers.AutoConfig.from_pretrained(source, **options).vocab_size
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    # transformers rebuilds the pipeline from tokenizer_class, which can be wrong: CamemBERTv2's WordPiece
    # vocabulary becomes BPE without merges, which splits every word into characters.
    tokenizer_file = find_local_file(source, "tokenizer.json", options.get("revision"))
    if tokenizer.is_fast and tokenizer_file and not _matches_tokenizer_file(tokenizer, tokenizer_file):
        tokenizer = transformers.TokenizersBackend.from_pretrained(source, **options, **tokenizer.special_tokens_map)
    # Without its files, transformers silently builds a tokenizer of a few special tokens.
    if not 0.9 * expected_size <= tokenizer.vocab_size <= expected_size:
        raise ValueError(f"its tokenizer has {tokenizer.vocab_size} tokens where the model has {expected_size}")
    return tokenizer


def load_generation_config(source: str, **options: Any) -> Any:
    """Load generation_config.json, which a model that was cached as an encoder has not downloaded yet.

    Arguments
    ---------
    source : str
        A directory or a hub name.
    **options
        Passed to `from_pretrained`.

    Returns
    -------
    transformers.GenerationConfig or None
        None if the checkpoint has no such file.
    """
    import transformers

    commit = options.get("revision")
    if is_file_known_missing(source, GENERATION_CONFIG_FILE, commit):
        return None
    try:
        return transformers.GenerationConfig.from_pretrained(source, **options)
    except OSError:
        if is_file_known_missing(source, GENERATION_CONFIG_FILE, commit):  # the request has just recorded a 404
            return None
        raise


@suppress_logging()
def build_empty_network(directory: Path) -> Any:
    """Build the transformers model that config.json in `directory` describes, with uninitialized weights."""
    import transformers
    from transformers.initialization import no_init_weights

    config = transformers.AutoConfig.from_pretrained(directory, local_files_only=True, trust_remote_code=False)
    config.dtype = torch.float32
    if hasattr(config, "auto_map"):
        del config.auto_map
    with no_init_weights():
        network = transformers.AutoModel.from_config(config)
    network.activation_checkpointing_disable()
    return network
