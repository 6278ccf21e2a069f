"""Tooth poses from intraoral meshes, with TP-Net."""
