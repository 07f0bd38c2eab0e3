"""A tile of real geometry as a reference."""
