"""`raydent annotate`. Start reading at `run.py`."""
