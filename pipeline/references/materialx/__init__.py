"""The `materialx` plugin.

`document` reads a file, `expansion` reduces a material to a graph of primitive nodes, and `nodes` has the table of
those, with a file for each family. Where implementations of MaterialX disagree, we follow its own GLSL.
"""
