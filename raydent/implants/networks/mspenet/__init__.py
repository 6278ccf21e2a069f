"""MSPENet, which regresses implant positions in a crown slice."""
