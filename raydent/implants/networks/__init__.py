"""MSPENet and IRD. They import neither Ray nor a file reader."""
