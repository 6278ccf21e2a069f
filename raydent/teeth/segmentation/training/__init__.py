"""Training the segmenter: its rows, their augmentation, its loss and its learner."""
