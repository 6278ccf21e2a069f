"""Mesh files, and their labels, to crowns."""

from raydent.teeth.reading.scan import MeshScan, read_mesh_scan, read_surface

__all__ = ["MeshScan", "read_mesh_scan", "read_surface"]
