"""Choosing between the exports that need only a model file, and the one that is built against Mitsuba."""

from pathlib import Path

from pipeline.config import require_choice
from pipeline.errors import PipelineError
from pipeline.exports import writing
from pipeline.run_folder import RunFolder

NATIVE = "mitsuba"
TARGETS = (*writing.TARGETS, NATIVE)


def export_run(folder: RunFolder, target: str, out: Path | None, name: str) -> Path:
    """Write a run's model for a target, and return the main file."""
    require_choice("to", target, TARGETS)
    if target != NATIVE:
        return writing.export(folder, target, out, name)

    from pipeline.native import writing as native  # only this target imports Mitsuba

    return native.export_model(folder.model, out or folder.results / "export", name)


def export_scene(scene: Path, target: str, out: Path | None, name: str) -> Path:
    """Write a plugin for all the models of a converted scene, or of its folder. Return the scene that uses it."""
    require_choice("to", target, TARGETS)
    if target != NATIVE:
        raise PipelineError(f"scene= works only with to={NATIVE}. For to={target}, name one of its runs with run=.")

    from pipeline.native import writing as native

    if scene.is_dir():
        scene = scene / native.SCENE_FILE
    return native.export_scene(scene, out or scene.parent / "export", name)
