"""Optional dependencies."""

from importlib import import_module
from typing import Any


def extra(module: str, name: str) -> Any:
    """Import a module that the extra of this name installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs `{module}`; install polars_norm with its `{name}` extra, "
            f'as in `pip install ".[{name}]"` in a clone'
        ) from error
