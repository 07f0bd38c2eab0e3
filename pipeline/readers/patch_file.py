"""The reader of `bsdf=patch`: a Mitsuba scene of one tile."""

import logging

import mitsuba as mi

from pipeline.errors import PipelineError
from pipeline.readers.descriptions.scene_file import NodeType, SceneFile
from pipeline.readers.formats import FileRequest
from pipeline.references.geometry.curves import guard_curves
from pipeline.references.geometry.patch import Patch
from pipeline.references.geometry.tile import Instance, Tile
from pipeline.references.plugins import register_plugins
from pipeline.runtime import require_ray_tracing

log = logging.getLogger(__name__)


def _check_nodes(file: SceneFile) -> None:
    if file.nodes[0].type != NodeType.Scene:
        raise PipelineError(f'{file.path} is not a scene. Put the tile\'s shapes inside <scene version="3.0.0">.')
    if file.all_of(NodeType.Emitter):
        raise PipelineError(f"{file.path} has an emitter, and a material gives no light of its own. Take it out.")
    if file.all_of(NodeType.Medium):
        log.warning(f"{file.path} has a medium, which a patch leaves out. Only its surfaces are traced.")
    if file.all_of(NodeType.Sensor) or file.all_of(NodeType.Integrator):
        log.info(f"The camera and the integrator of {file.path} play no part in a patch.")


def _tile_of(file: SceneFile) -> Tile:
    register_plugins()
    scene = file.instantiate()
    guard_curves(scene)

    # Loading has replaced each reference among a node's properties by its object.
    instances = []
    for index in file.all_of(NodeType.Shape):
        properties = file.nodes[index].props
        if properties.plugin_name() == "instance":
            (group,) = (value for _, value in properties.items() if isinstance(value, mi.Shape))
            to_world = mi.ScalarTransform4f(properties.get("to_world", mi.ScalarTransform4f()).matrix)
            instances.append(Instance(group, to_world))
    return Tile.of([shape for shape in scene.shapes() if shape.class_name() != "Instance"], instances)


def read(request: FileRequest) -> Patch:
    require_ray_tracing(request.label)
    file = SceneFile(request.path, request.parameters)
    _check_nodes(file)
    tile = _tile_of(file)
    return Patch(tile, request.label, file.digest())
