"""Loading users' scenes, and rendering any."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError
from pipeline.readers.descriptions.scene_file import SceneFile
from pipeline.references.simulators.untraceable import needs_evaluated_mode
from pipeline.rendering.camera import seen_from
from pipeline.runtime import exr_threads

log = logging.getLogger(__name__)

SCENE_FILE, RECORD_FILE = "scene.xml", "conversion.json"  # of a converted scene
PATHS_PER_PASS = 2**26  # Dr.Jit counts them in 32 bits, and Ctrl-C is noticed between passes
EVALUATED_PATHS_PER_PASS = 2**20  # In Dr.Jit's evaluated mode, every path's state is in memory


def _instantiate(path: Path, parameters: Mapping[str, Any], height: int) -> Any:
    file = SceneFile(path, parameters)
    for index in range(len(file.nodes)):
        node = file.nodes[index]
        properties = node.props
        if node.type == mi.ObjectType.Film:
            aspect = properties.get("width", 768) / properties.get("height", 576)
            properties["width"] = max(round(height * aspect), 1)
            properties["height"] = height
            for key in [key for key in properties.keys() if key.startswith("crop_")]:  # noqa: SIM118 - not a dict
                del properties[key]
        elif (
            node.type == mi.ObjectType.Integrator
            and mi.PluginManager.instance().plugin_type(properties.plugin_name()) != node.type
        ):
            log.warning(
                f"Mitsuba 3 has no integrator {properties.plugin_name()!r}. pipeline.render uses 'path' in its place; "
                f"to load {path.name} yourself, choose another."
            )
            depth = properties.get("max_depth", -1)
            properties = mi.Properties("path")
            properties["max_depth"] = depth
        node.props = properties
        file.nodes[index] = node
    return file.instantiate()


def load_problem(path: Path) -> str | None:
    """Why the file does not load, if it does not."""
    try:
        _instantiate(path, {}, height=8)
    except PipelineError as error:
        return str(error)
    return None


def load_scene(path: Path, parameters: Mapping[str, Any], height: int) -> "mi.Scene":
    """The scene at another size, with the path tracer in place of an integrator that Mitsuba lacks."""
    scene = _instantiate(path, parameters, height)
    if not isinstance(scene, mi.Scene) or not scene.sensors():
        raise PipelineError(f"{path} is not a scene with a sensor, so there is nothing to render. Add one.")
    return scene


def render(scene: "mi.Scene", spp: int, seed: int) -> np.ndarray:
    """Linear RGB [height, width, 3]. Different seeds give independent images."""
    integrator = scene.integrator() or mi.load_dict({"type": "path"})
    is_from_eye = not isinstance(integrator, mi.AdjointIntegrator)
    paths = EVALUATED_PATHS_PER_PASS if needs_evaluated_mode(scene) else PATHS_PER_PASS
    per_pass = max(paths // int(np.prod(scene.sensors()[0].film().size())), 1)
    total = np.zeros((1, 1, 3))
    for first in range(0, spp, per_pass):
        count = min(per_pass, spp - first)
        with seen_from(scene.sensors()[0], spp) if is_from_eye else nullcontext():
            image = np.array(mi.render(scene, integrator=integrator, spp=count, seed=seed * 2**21 + first))
        total = total + count * image[..., : 3 if image.shape[-1] > 2 else 1]
    return (total / spp).astype(np.float32)


def as_exr(image: np.ndarray) -> bytes:
    with exr_threads():
        stream = mi.MemoryStream()
        mi.Bitmap(np.ascontiguousarray(image)).write(stream, mi.Bitmap.FileFormat.OpenEXR)
        return bytes(stream.raw_buffer())
