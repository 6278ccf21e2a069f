"""The one rule for whether raydent may write to a folder: it is empty, or raydent made it for the same purpose."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

from raydent.archive import storage
from raydent.errors import UsageError

Purpose = Literal["results", "dataset", "model", "search"]

# Folders in format 1, other than results, have no marker. They are known by these keys in one of their files.
_FORMAT_1_SIGNS = {
    "dataset": ("dataset.json", {"format_version", "index"}),
    "model": ("job.json", {"network", "steps_per_epoch"}),
    "search": ("search.json", {"network", "searched"}),
}


def marker(purpose: Purpose) -> str:
    """Return the name of the file that marks a folder as raydent's.

    >>> marker("dataset")
    'raydent-dataset.json'
    """
    return f"raydent-{purpose}.json"


MARKERS = frozenset(map(marker, get_args(Purpose)))


def require_writable(url: str, purpose: Purpose | None = None) -> None:
    """Raise `UsageError` unless the folder is new or empty, or is raydent's own folder for `purpose`."""
    if storage.is_file(url):
        raise UsageError(f"{url} is a file, where a folder is needed")
    names = _visible_names(url)
    if not names:
        return
    if purpose is None:
        raise UsageError(f"{url} is not empty: it holds {names[0]}. Choose a new folder")
    if marker(purpose) not in names and not _is_format_1(url, purpose):
        raise UsageError(
            f"{url} already holds other files, such as {names[0]}, and is not a raydent {purpose} folder. "
            "Choose a new or empty one"
        )


@contextmanager
def claimed(url: str, purpose: Purpose) -> Iterator[None]:
    """Mark a writable folder as raydent's. If the block refuses the call, a new folder is left as it was found."""
    require_writable(url, purpose)
    existed = storage.exists(url)
    was_empty = not _visible_names(url)
    marker_url = storage.join(url, marker(purpose))
    if not storage.is_file(marker_url):
        storage.write_json(marker_url, {})
    try:
        yield
    except UsageError:
        if was_empty:
            for name in _visible_names(url):
                storage.remove(storage.join(url, name))
        if not existed:
            storage.remove(url)
        raise


def _visible_names(url: str) -> list[str]:
    """File managers leave hidden files in empty folders, and S3 consoles an object with no name."""
    return [name for name in storage.names_in(url) if name and not name.startswith(".")]


def _is_format_1(url: str, purpose: Purpose) -> bool:
    if purpose not in _FORMAT_1_SIGNS:
        return False
    name, keys = _FORMAT_1_SIGNS[purpose]
    try:
        return keys <= set(storage.read_json(storage.join(url, name)))
    except (FileNotFoundError, ValueError, TypeError):
        return False
