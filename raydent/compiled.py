"""Compile functions with Numba, and keep their machine code between runs."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like `numba.njit(**options)`, which caches the code and releases the GIL.

    Numba caches beside the source, or else in the user's home. If it can write to neither, as in some containers,
    the cache goes in the temporary folder.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # Numba found no folder for its cache
            return _cached_in_temporary_folder(function, options)

    return decorate


def _cached_in_temporary_folder(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    folder = Path(tempfile.gettempdir(), f"raydent-kernels-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    # The cache is code, so a folder that someone else made is not used.
    is_ours = folder.lstat().st_uid == os.getuid()
    usual_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        return numba.njit(cache=is_ours, nogil=True, **options)(function)
    finally:
        numba.config.CACHE_DIR = usual_folder
