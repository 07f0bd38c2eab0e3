"""The table of primitive nodes. Each is a function of a `Point`, and of the node's inputs by their names."""

from pipeline.references.materialx import bsdf_nodes, colour_nodes, math_nodes, noise_nodes, surface_nodes

NODES = math_nodes.NODES | colour_nodes.NODES | noise_nodes.NODES | surface_nodes.NODES | bsdf_nodes.NODES
# These are supported too, and never reach a graph: `simplification.py` puts something else in their place.
REPLACED = ("constant", "dot", "geomcolor", "geompropvalue", "geompropvalueuniform")
