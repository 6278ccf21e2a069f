"""`raydent evaluate`. Start reading at `run.py`."""
