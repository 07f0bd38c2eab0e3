"""One run as an asset: its material on a sphere, or a collection's members on a sphere each."""

import math
from pathlib import Path

from pipeline.gltf_export import geometry
from pipeline.gltf_export.aims import Aims
from pipeline.gltf_export.glb import Glb
from pipeline.gltf_export.materials import Shipment
from pipeline.gltf_export.subject import Subject
from pipeline.model.parameters import Role
from pipeline.rendering.preview import SPACING
from pipeline.telemetry import console


def on_spheres(path: Path, aims: Aims) -> Shipment:
    glb = Glb()
    shipment = Shipment(glb, aims)
    model = shipment.model(path)
    parameters = model.encoding.latents.parameters()
    members = [name for parameter in parameters for name in parameter.named_values]
    choices = {name: {"member": name} for name in members} or {str(model.material.get("name")): {}}
    has_sliders = any(parameter.role is Role.VALUE for parameter in parameters)  # A stand-in has only their defaults.

    materials = []
    with console.progress(len(choices)) as show:
        for name, settings in choices.items():
            materials.append(shipment.fitted(name, path, settings, needs_network=has_sliders))
            show(len(materials), repr(name))

    glb.document["materials"] = materials

    # A sphere is twice as long around as from pole to pole, so a texture that can repeat does.
    grid = Subject(model).grid
    is_tiled = grid and grid.wrap == "repeat" and model.material.get("holds_outside", True)
    has_tangents = any(map(geometry.needs_tangents, materials))
    primitive = geometry.primitive(glb, geometry.sphere(2 if is_tiled else 1), has_tangents, needs_uv=True)

    columns = math.ceil(math.sqrt(len(materials)))
    nodes = []
    for index, name in enumerate(choices):
        mesh = glb.add("meshes", {"primitives": [primitive | {"material": index}]})
        row, column = divmod(index, columns)
        nodes.append(
            glb.add("nodes", {"name": name, "mesh": mesh, "translation": [SPACING * column, -SPACING * row, 0]})
        )
    glb.document["scene"] = glb.add("scenes", {"nodes": nodes})
    return shipment
