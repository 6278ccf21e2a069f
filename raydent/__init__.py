"""Tooth poses and implant positions for whole archives of dental scans."""
