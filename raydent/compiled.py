"""Numba, with its machine code kept between runs."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numba


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Numba caches beside the source, or else in the user's home. A container may let it write to neither."""

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:
            (folder := Path(tempfile.gettempdir(), f"raydent-kernels-{os.getuid()}")).mkdir(
                0o700, exist_ok=True
            )
            # The cache is code, so a folder that someone else made is not used.
            with mock.patch.object(numba.config, "CACHE_DIR", str(folder)):
                return numba.njit(cache=folder.lstat().st_uid == os.getuid(), nogil=True, **options)(function)

    return compiled
