"""A file for each kind of material, with all that the kind decides."""
