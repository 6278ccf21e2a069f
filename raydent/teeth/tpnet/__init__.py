"""TP-Net and its loss. Imports neither Ray nor a file reader."""
