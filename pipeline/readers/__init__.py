"""One module for each format of material file."""
