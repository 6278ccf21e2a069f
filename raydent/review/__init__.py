"""What people read after a run: the report and the evaluation."""
