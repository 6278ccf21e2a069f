"""From a volume to the crown slices that the networks see."""
