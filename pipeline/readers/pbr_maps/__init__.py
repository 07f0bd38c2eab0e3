"""The reader of a folder or zip of PBR maps."""
