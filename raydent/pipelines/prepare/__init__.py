"""`raydent prepare`. Start reading at `run.py`."""
