"""Storage, and finding scans and labels in it."""
