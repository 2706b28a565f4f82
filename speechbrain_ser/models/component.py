"""The interchangeable components of a model, and their descriptions in model.json."""

import hashlib
import importlib
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from speechbrain_ser.errors import InputError
from speechbrain_ser.models.runtime import set_default_environment

# Their classes have no side effects, so a model may use them without `trust_code`.
TRUSTED_MODULES = ("speechbrain.nnet.pooling", "speechbrain.nnet.linear")


class Component(nn.Module):
    """A module that records its keyword arguments, so that a stored model can rebuild it.

    model.json identifies a component by its class name and `options`, and the weight files identify its tensors by
    their attribute names. Renaming any of these makes stored models unreadable.

    Attributes
    ----------
    options : dict[str, Any]
        The constructor's keyword arguments, which must be JSON values.
    """

    _classes_by_name: ClassVar[dict[str, type[Component]]] = {}
    options: dict[str, Any]

    def __init_subclass__(cls) -> None:
        # Built-in classes are defined first, and a user's class of the same name must not replace one.
        Component._classes_by_name.setdefault(cls.__name__, cls)

    def __new__(cls, *_: Any, **options: Any) -> Self:
        """Create the component, and record its keyword arguments in `options`."""
        component = super().__new__(cls)
        component.__dict__["options"] = options
        return component

    def get_description(self) -> dict[str, Any]:
        """Return the component's entry in model.json."""
        return describe_component(self)

    def save_assets(self, directory: Path) -> None:
        """Write to `directory` the files that `from_directory` needs besides the options and the weights."""

    @classmethod
    def from_directory(cls, directory: Path, options: dict[str, Any]) -> Self:
        """Build the component, without its weights, from `options` and the files in `directory`."""
        return cls(**options)


def _get_bound_options(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the keyword arguments that the recipe has bound to `function`, if it is a `functools.partial`."""
    return getattr(function, "keywords", {})


def call_with_supported_arguments(function: Callable[..., Any], /, **arguments: Any) -> Any:
    """Call `function` with those `arguments` that it accepts and that the recipe has not already bound."""
    unbound_names = inspect.signature(function).parameters.keys() - _get_bound_options(function).keys()
    return function(**{name: value for name, value in arguments.items() if name in unbound_names})


def build_component(factory: Callable[..., Any], sizes: Mapping[str, Any] = {}, **size_aliases: Any) -> Any:
    """Build a `Component` or any other torch module, and record its arguments for model.json.

    Arguments
    ---------
    factory : Callable
        A class or function, or a `functools.partial` of one with the recipe's keyword arguments.
    sizes : Mapping[str, Any]
        Arguments such as `width`. Each is passed if `factory` names it, or accepts `**kwargs`.
    **size_aliases
        Further arguments, such as SpeechBrain's `input_size`. Each is passed only if `factory` names it.

    Returns
    -------
    torch.nn.Module
        The module, with its arguments in the attribute `options`.
    """
    parameters = inspect.signature(factory).parameters
    constructor = getattr(factory, "func", factory)
    has_variadic_keywords = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    # The signature of nn.Module.__init__ has **kwargs, but it rejects every argument.
    accepts_all_sizes = has_variadic_keywords and constructor.__init__ is not nn.Module.__init__
    options = {}
    for name, value in {**sizes, **size_aliases}.items():
        if name in parameters or (accepts_all_sizes and name in sizes):
            options[name] = value
    options |= _get_bound_options(factory)

    component = factory(**options)
    if getattr(factory, "args", ()):
        raise TypeError(f"{constructor.__name__} must be given its arguments by name")
    if not isinstance(component, Component):
        vars(component).update(options=options, _constructor=constructor)
    json.dumps(component.options)  # raises now, rather than when the model is saved
    return component


def describe_component(component: nn.Module) -> dict[str, Any]:
    """Return the class name and options of `component`, and its module's name if it is outside this package."""
    constructor = vars(component).get("_constructor", type(component))
    description = {"class": constructor.__name__, "options": component.options}
    if not constructor.__module__.startswith("speechbrain_ser."):
        description["module"] = constructor.__module__
    return description


def _find_constructor(class_name: str, module_name: str | None, trust_code: bool) -> Any:
    """Return the named class or None. Its module is imported only if it is trusted."""
    if not module_name:
        return Component._classes_by_name.get(class_name)
    if trust_code or module_name in TRUSTED_MODULES:
        with set_default_environment(SB_DISABLE_QUIRKS="allow_tf32,disable_jit_profiling"):
            return getattr(importlib.import_module(module_name), class_name)
    return getattr(sys.modules.get(module_name), class_name, None)


def restore_component(description: dict[str, Any], directory: Path, trust_code: bool) -> Any:
    """Build a component, without its weights, from its entry in model.json.

    Arguments
    ---------
    description : dict[str, Any]
        The result of `describe_component`.
    directory : Path
        The component's subdirectory of the model directory.
    trust_code : bool
        Whether any module may be imported. Otherwise the class must be built in, be defined in one of
        `TRUSTED_MODULES`, or be a `Component` that this process has already imported.

    Returns
    -------
    torch.nn.Module
        The component.
    """
    class_name = description["class"]
    module_name = description.get("module")
    model_directory = directory.parent
    constructor = _find_constructor(class_name, module_name, trust_code)
    if isinstance(constructor, type) and issubclass(constructor, Component):
        return constructor.from_directory(directory, description["options"])
    if not module_name:
        raise InputError(f"{model_directory} uses the class {class_name}. Import the module that defines it first.")
    # A name that a trusted module merely imports is not trusted.
    if trust_code or (module_name in TRUSTED_MODULES and constructor.__module__ == module_name):
        return build_component(partial(constructor, **description["options"]))
    raise InputError(
        f"{model_directory} uses the class {module_name}.{class_name}, so loading it would run custom code. "
        f"Review {model_directory / 'code'}, then allow it with --trust_code (in Python, trust_code=True)."
    )


def compute_weights_digest(tensors: Iterable[Tensor], prefix: str = "") -> str:
    """Return the hexadecimal SHA-256 digest of `prefix` followed by the float32 values of `tensors`."""
    digest = hashlib.sha256(prefix.encode())
    for tensor in tensors:
        digest.update(tensor.detach().float().cpu().contiguous().numpy().data)
    return digest.hexdigest()
