"""Choosing between the exports that need only a model file, and the two that need Mitsuba."""

from pathlib import Path

from pipeline.config import require_choice
from pipeline.errors import PipelineError
from pipeline.exports import writing
from pipeline.gltf_export.aims import Aims
from pipeline.run_folder import RunFolder

GLTF = "gltf"
NATIVE = "mitsuba"
TARGETS = (*writing.TARGETS, GLTF, NATIVE)


def export_run(folder: RunFolder, target: str, out: Path | None, name: str, aims: Aims | None = None) -> Path:
    """Write a run's model for a target, and return the main file."""
    require_choice("to", target, TARGETS)
    if target == GLTF:
        from pipeline.gltf_export import writing as gltf  # Only this target and the last import Mitsuba.

        return gltf.export_model(folder.model, out or folder.results / "export", name, aims or Aims())
    if target != NATIVE:
        return writing.export(folder, target, out, name)

    from pipeline.native import writing as native

    return native.export_model(folder.model, out or folder.results / "export", name)


def export_scene(scene: Path, target: str, out: Path | None, name: str, aims: Aims | None = None) -> Path:
    """Write a converted scene, or that of a folder, as one asset or with one plugin. Return the new scene."""
    require_choice("to", target, TARGETS)
    if target not in (GLTF, NATIVE):
        raise PipelineError(
            f"scene= works only with to={NATIVE} and to={GLTF}. For to={target}, name one of its runs with run=."
        )
    from pipeline.rendering.scenes import SCENE_FILE

    if scene.is_dir():
        scene = scene / SCENE_FILE
    out = out or scene.parent / "export"
    if target == GLTF:
        from pipeline.gltf_export import writing as gltf

        return gltf.export_scene(scene, out, name, aims or Aims())

    from pipeline.native import writing as native

    return native.export_scene(scene, out, name)
