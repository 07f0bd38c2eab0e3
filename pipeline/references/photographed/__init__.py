"""A flat sample that is known by photographs, and the plain maps that are fitted to those."""
