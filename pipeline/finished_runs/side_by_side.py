"""Rendering several fits of one material in the same scene, and holding each to one reference."""

import gc
import logging
from typing import NamedTuple

from pipeline.errors import PipelineError
from pipeline.finished_runs.rendering import why_alone
from pipeline.finished_runs.stored import reopened, require_fit_of, stored_run
from pipeline.kinds.choice import kind_of
from pipeline.materials.material import Material
from pipeline.quality import images
from pipeline.quality.cost import model_bytes
from pipeline.quality.figure import FigureRow, Panel
from pipeline.quality.render_metrics import flip_map
from pipeline.quality.shots import Allowance, Shot
from pipeline.rendering import plugin
from pipeline.rendering.preview import material_pixels
from pipeline.run_folder import RunFolder

log = logging.getLogger(__name__)

UNEQUAL = "For equal times, raise seconds, or render while nothing else runs."


class Contender(NamedTuple):
    """A method, with its fits of one material. They differ in their seeds, and the first is drawn."""

    label: str
    runs: list[RunFolder]


class Lineup(NamedTuple):
    """A row of the figure, before it is rendered."""

    material: str
    contenders: list[Contender]

    @property
    def runs(self) -> list[RunFolder]:
        return [run for contender in self.contenders for run in contender.runs]


def require_comparable(run: RunFolder, given: object) -> None:
    """Refuse a run that cannot be rendered beside its material, or beside the one that is `given`."""
    latents = plugin.read_renderable(run.model).encoding.latents
    if reason := why_alone(stored_run(run).bsdf if given is None else given, latents):
        raise PipelineError(f"{run.model} has no reference to be compared with. {reason}")


def _shoot_fit(run: RunFolder, material: Material, height: int, allowance: Allowance) -> tuple[Shot, int]:
    """Return a run's picture, and its size in bytes."""
    model = plugin.read_renderable(run.model)
    require_fit_of(material, run, model)
    kind = kind_of(material, stored_run(run), model.encoding.latents)
    gc.collect()  # A render traces every BSDF that is alive, so the last fit must go.
    scene = kind.fit_scene({"type": "neural", "filename": str(run.model)}, height)
    return allowance.shoot(scene), model_bytes(run.model, model)


def render_lineup(
    lineup: Lineup, height: int, allowance: Allowance, variant: str, given: object = None
) -> tuple[FigureRow, dict[RunFolder, Panel]]:
    """Return the row to draw, and the panel of every run. `given` is a material in place of the runs' own."""
    with reopened(lineup.runs[0], variant, given) as (kind, _):
        plugin.register()
        fits = {}
        for label, runs in lineup.contenders:
            for run in runs:
                log.info(f"Rendering {lineup.material} by {label}, from {run.model}")
                fits[run] = (label, *_shoot_fit(run, kind.material, height, allowance))

        log.info(f"Rendering {lineup.material} itself, and its reference")
        gc.collect()
        with kind.source_scene(height) as scene:
            is_material = material_pixels(scene)
            source = allowance.shoot(scene)
            reference = allowance.shoot_reference(scene, [source, *(shot for _, shot, _ in fits.values())])
        source_bytes = kind.source_bytes()

    def panel(label: str, shot: Shot, size: int | None) -> Panel:
        if not allowance.is_met_by(shot):
            log.warning(f"{lineup.material} by {label} took {shot.seconds:.3g} s, for {shot.spp:,} spp. {UNEQUAL}")
        return Panel(label, shot, size, images.psnr(reference.image, shot.image), flip_map(reference.image, shot.image))

    panels = {run: panel(*fit) for run, fit in fits.items()}
    drawn = [panels[runs[0]] if runs else None for _, runs in lineup.contenders]
    titles = [contender.label for contender in lineup.contenders]
    of_source = panel("source", source, source_bytes)
    return FigureRow(lineup.material, titles, is_material, reference, of_source, drawn), panels
