"""Segmentations as labels and as exports, and their comparison."""
