"""Starting or joining Ray, checking what a cluster can hold, and running batches on it."""
