"""DICOM: find the series in a folder, read one as a volume, and write one."""
