"""The steps from a preprocessed mesh to numbered teeth. `segmenter` runs them in order."""
