"""NumPy, imported on first use: it takes longer to load than this whole package."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy import *  # noqa: F403
else:

    def __getattr__(name):
        if name.startswith("__"):
            raise AttributeError(name)
        globals()[name] = value = getattr(import_module("numpy"), name)
        return value
