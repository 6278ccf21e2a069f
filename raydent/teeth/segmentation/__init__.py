"""Finding and numbering the teeth of an arch that has no labels."""
