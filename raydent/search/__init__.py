"""A search over a job's settings: its space, its record of trials, its verdict and its report. No Ray."""
