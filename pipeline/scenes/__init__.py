"""Converting a whole scene: choosing its materials, fitting them, and writing the copy."""
