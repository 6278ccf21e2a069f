"""From mesh files, and their labels, to surfaces."""

from raydent.teeth.reading.scan import read_surface

__all__ = ["read_surface"]
