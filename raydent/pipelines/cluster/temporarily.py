"""Change attributes or environment variables for the length of a `with` block."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def attributes(owner: object, **values: Any) -> Iterator[None]:
    """Set attributes of `owner`. One that does not exist raises `AttributeError`.

    >>> import math
    >>> with attributes(math, tau=6):
    ...     math.tau
    6
    """
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, for this process and those that it starts.

    >>> with environment({"RAYDENT_EXAMPLE": "1"}):
    ...     os.environ["RAYDENT_EXAMPLE"]
    '1'
    >>> "RAYDENT_EXAMPLE" in os.environ
    False
    """
    with ExitStack() as stack:
        for name, value in values.items():
            if name in os.environ:
                stack.callback(os.environ.update, {name: os.environ[name]})
            else:
                stack.callback(os.environ.pop, name, None)
            os.environ[name] = value
        yield
