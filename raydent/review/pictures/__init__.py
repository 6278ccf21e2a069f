"""Pictures of a scan with its answer drawn in."""
