"""Writing a run or a converted scene as one .glb file."""

import logging
from collections.abc import Callable
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.exports import three
from pipeline.exports.ownership import require_replaceable
from pipeline.exports.writing import require_name
from pipeline.files import write_atomically, writing
from pipeline.gltf_export.aims import Aims
from pipeline.gltf_export.from_asset import with_own_meshes
from pipeline.gltf_export.from_scene import SceneAsset
from pipeline.gltf_export.materials import Shipment, table
from pipeline.gltf_export.spheres import on_spheres
from pipeline.readers.descriptions.scene_file import SceneFile
from pipeline.readers.formats import GLTF
from pipeline.rendering import plugin
from pipeline.rendering.scenes import RECORD_FILE, SCENE_FILE
from pipeline.runtime import choose_variant, using_variant
from pipeline.scenes.record import read_record

log = logging.getLogger(__name__)


def _export(ship: Callable[[], Shipment], out: Path, name: str, aims: Aims) -> Path:
    require_name(name)
    path = out / f"{name}.glb"
    loader_plugin = three.loader_plugin()
    with writing(out):
        require_replaceable(out, {path.name: b"glTF"}, name)
        require_replaceable(out, {three.PLUGIN_FILE: loader_plugin}, name)

    with using_variant(choose_variant("llvm_ad_rgb", torch_has_cuda=False)):
        plugin.register()
        shipment = ship()
    content = shipment.glb.content()
    write_atomically(path, content)
    write_atomically(out / three.PLUGIN_FILE, loader_plugin)
    log.info(f"{table(shipment.rows)}\nWrote {path}, which has {len(content):,} bytes.")
    log.info(f"In three.js, {three.PLUGIN_FILE}, beside it, draws any networks that it has.")
    return path


def export_model(model_file: Path, out: Path, name: str, aims: Aims) -> Path:
    """Write a model on a sphere, and return the file."""
    return _export(lambda: on_spheres(model_file, aims), out, name, aims)


def _converted(path: Path, out: Path, aims: Aims) -> Shipment:
    if path.suffix.lower() in GLTF.suffixes:
        raise PipelineError(f"{path} is an asset. Convert it first: python -m pipeline.convert scene=FILE out=DIR")
    scene = SceneFile(path, {})
    record = read_record(path.with_name(RECORD_FILE)) if path.name == SCENE_FILE else None
    if record and record.get("asset"):
        return with_own_meshes(scene, record, aims)
    if not (record or any(node.props.plugin_name() == "neural" for node in scene.nodes)):
        raise PipelineError(
            f"{path} has no neural BSDF. Convert it first: python -m pipeline.convert scene=FILE out=DIR"
        )
    return SceneAsset(scene, out, aims).shipment


def export_scene(path: Path, out: Path, name: str, aims: Aims) -> Path:
    """Write a converted scene, and return the file."""
    return _export(lambda: _converted(path, out, aims), out, name, aims)
