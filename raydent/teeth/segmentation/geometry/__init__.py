"""Meshes to cells, graphs and frames, in NumPy and Numba. Training and inference share all of it."""
