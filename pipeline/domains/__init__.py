"""What a material varies over: nothing, uv and a MIP level, some parameters, or the members of a collection."""
