"""Skipping the repeated drawing of a report's figures, which takes a third of the time of a tiny run."""

import base64
import re
from functools import cached_property, partial
from unittest.mock import patch

from speechbrain_ser.reporting import figures

PLACEHOLDER_URL = "data:image/svg+xml;base64," + base64.b64encode(b'<svg xmlns="http://www.w3.org/2000/svg"/>').decode()
DEFERRED_PLOT_NAMES = ("plot_confusion_matrices", "plot_reliability", "plot_training_history")

_original_functions = {name: getattr(figures, name) for name in ("encode_data_url", *DEFERRED_PLOT_NAMES)}
_rendered_signatures = set()


class DeferredFigure:
    """A proxy that calls the function `plot_name` on first use. `signature` is its arguments' words, not numbers."""

    def __init__(self, plot_name, *arguments, **options):
        self._plot = partial(_original_functions[plot_name], *arguments, **options)
        self.signature = (plot_name, frozenset(re.findall(r"[^\W\d]{2,}", repr((arguments, options)))))

    @cached_property
    def figure(self):
        return self._plot()

    def __getattr__(self, name):
        return getattr(self.figure, name)


def _encode_placeholder(figure):
    """Return `PLACEHOLDER_URL` for a `DeferredFigure`, after rendering it if its signature is new."""
    encode_data_url = _original_functions["encode_data_url"]
    if not isinstance(figure, DeferredFigure):
        return encode_data_url(figure)
    if figure.signature not in _rendered_signatures:
        encode_data_url(figure.figure)
        _rendered_signatures.add(figure.signature)
    return PLACEHOLDER_URL


def use_placeholder_figures():
    """Return a context in which a report embeds a blank image for each of `DEFERRED_PLOT_NAMES`."""
    deferred_plots = {name: partial(DeferredFigure, name) for name in DEFERRED_PLOT_NAMES}
    return patch.multiple(figures, encode_data_url=_encode_placeholder, **deferred_plots)


def use_rendered_figures():
    """Return a context that reverts `use_placeholder_figures`."""
    return patch.multiple(figures, **_original_functions)
