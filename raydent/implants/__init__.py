"""Implant positions from CBCT, with MSPENet and IRD."""
