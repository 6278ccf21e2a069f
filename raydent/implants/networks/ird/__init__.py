"""The implant region detector, which vetoes positions that lie in no gap."""
