"""The results folder: schemas, journal and published tables."""
