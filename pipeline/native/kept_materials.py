"""Fitting the materials of a scene that only Python can run, since the `mitsuba` command has no plugin for them."""

from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.references.plugins import OUR_PLUGINS
from pipeline.scenes.conversion import fit_the_rest
from pipeline.scenes.rewrite import SceneCopy


def fit_kept_materials(copy: SceneCopy, out: Path) -> None:
    """Make them neural in a scene's copy. The fits go into `out`, unless the scene's conversion has them."""
    path = copy.scene.path
    survey = fit_the_rest(path, out, only=OUR_PLUGINS)
    for index, entry in survey.entries.items():
        if entry.model:
            copy.replace(index, copy.add_asset(out / entry.model))
        elif entry.kind in OUR_PLUGINS:
            raise PipelineError(
                f"The `mitsuba` command has no {entry.kind} plugin, and no fit can stand in for the material "
                f"{entry.name!r} ({entry.outcome}). Give it one of Mitsuba's own BSDFs in a copy of {path}, or render "
                "that with pipeline.render."
            )

    # The survey lists only the parts of a material that it cannot fit whole.
    for element in copy.all_elements():
        if element.get("type") in OUR_PLUGINS:
            raise PipelineError(
                f"The `mitsuba` command has no {element.get('type')} plugin, and {path} has such a material that "
                "cannot be fitted. Give it one of Mitsuba's own BSDFs, or render the scene with pipeline.render."
            )
