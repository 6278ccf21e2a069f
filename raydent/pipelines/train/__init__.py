"""`raydent train`. Start reading at `run.py`."""
