"""Whether a scene's shapes keep their uv inside the unit square. A fit of a pattern that never repeats needs that."""

import mitsuba as mi
import numpy as np

from pipeline.readers.descriptions.scene_file import NodeType, SceneFile

SLACK = 1e-3
MESH_FILES = ("obj", "ply", "serialized")
UNIT_SQUARE_SHAPES = ("rectangle", "cube", "sphere", "disk", "cylinder")


def _is_inside(scene: SceneFile, shape: int) -> bool:
    properties = scene.nodes[shape].props
    kind = properties.plugin_name()
    if kind not in MESH_FILES:
        return kind in UNIT_SQUARE_SHAPES
    description = {key: properties[key] for key in ("shape_index", "flip_tex_coords") if key in properties}
    try:
        file = scene.find_file(properties["filename"], scene.path)
        mesh = mi.load_dict({"type": kind, "filename": str(file), **description})
    except (RuntimeError, KeyError):
        return False
    uv = np.array(mesh.vertex_texcoords_buffer())
    return bool(((uv > -SLACK) & (uv < 1 + SLACK)).all())


def stays_in_unit_square(scene: SceneFile, bsdf: int) -> bool:
    """Tell whether that is certain for every shape that uses the BSDF with this index."""
    shapes = scene.all_of(NodeType.Shape)
    drawn = (shape for shape in shapes if scene.plugin_name(shape) not in ("shapegroup", "instance"))
    return all(_is_inside(scene, shape) for shape in drawn if bsdf in scene.parts(shape))
