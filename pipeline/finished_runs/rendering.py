"""Rendering a finished run: what `python -m pipeline.render run=DIR` does."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mitsuba as mi
import torch

from pipeline.finished_runs.stored import reopened, stored_run
from pipeline.model.latents import Latents
from pipeline.quality.renders import ROW, Output, RenderJob, render_both
from pipeline.readers.formats import TABLE_SUFFIXES
from pipeline.rendering import plugin
from pipeline.rendering.preview import plane_scene, preview_scene
from pipeline.run_folder import RunFolder
from pipeline.runtime import choose_render_variant, using_variant
from pipeline.telemetry import console

log = logging.getLogger(__name__)


def _render_alone(network: dict[str, Any], latents: Latents, job: RenderJob, output: Output) -> dict[str, Any]:
    members = [name for parameter in latents.parameters() for name in parameter.named_values]
    row = [network | {"member": name} for name in members[:ROW]] or [network]
    scene = plane_scene(network, job.height) if latents.uv_grid else preview_scene(row, job.height)
    return render_both(None, mi.load_dict(scene), job.spp, output)


def why_alone(material: object, latents: Latents) -> str | None:
    """Return why there is no reference to render, given the `bsdf` setting or a Python object."""
    if isinstance(material, Mapping) and not material:
        return "To compare it, name its material with material=FILE."
    if isinstance(material, Mapping) and Path(str(material.get("path"))).suffix.lower() in TABLE_SUFFIXES:
        return None if latents else "A table cannot be rendered."  # One with uv has its plain maps.
    return None


@console.phase("rendering")
def render_run(folder: RunFolder, job: RenderJob, given: object = None) -> dict[str, Any]:
    """Render a fit in a preview scene. `given` is a material to use in place of the one that the run names."""
    latents = plugin.read_renderable(folder.model).encoding.latents
    config = stored_run(folder)
    output = Output(job.out or folder.results, config.steps)
    variant = choose_render_variant(job.variant, torch.cuda.is_available())
    network = {"type": "neural", "filename": str(folder.model)}

    if reason := why_alone(config.bsdf if given is None else given, latents):
        log.info(f"{folder.model} is rendered alone. {reason}")
        with using_variant(variant):
            plugin.register()
            return _render_alone(network, latents, job, output)

    with reopened(folder, variant, given) as (kind, _):
        plugin.register()
        return kind.render(network, job, output)
