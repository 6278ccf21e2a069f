"""`raydent tune`. Start reading at `run.py`."""
