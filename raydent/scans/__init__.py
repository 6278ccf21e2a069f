"""Reading a scan in a guarded child process, and running the stages on it. No Ray."""
