"""Path-traced images of a fit beside its reference: what `python -m pipeline.render` does."""

import dataclasses
import json
import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mitsuba as mi
import numpy as np
import torch

from pipeline.config import require_range
from pipeline.domains.base import Domain
from pipeline.errors import PipelineError, cause_of
from pipeline.files import as_json
from pipeline.model.latents import Latents
from pipeline.ownership import Outputs
from pipeline.quality import images
from pipeline.quality.flat_render import render_flat
from pipeline.quality.pair import Pair
from pipeline.quality.publish import publish_picture
from pipeline.quality.render_metrics import Halves, RenderMetrics, flip
from pipeline.quality.stored import reopened, stored_run
from pipeline.readers.formats import TABLE_SUFFIXES
from pipeline.rendering import plugin, scenes
from pipeline.rendering.preview import plane_scene, preview_scene, relief_scene, tiled_plane
from pipeline.rendering.scenes import RECORD_FILE, SCENE_FILE
from pipeline.run_folder import RunFolder, new_output_folder
from pipeline.runtime import choose_render_variant, using_variant
from pipeline.telemetry import console
from pipeline.telemetry.board import Board

log = logging.getLogger(__name__)

ROW = 8  # spheres, at most
RECEDING_TILES = 64
FEW_SAMPLES = 4
RELIEF_TILES = 4
FILES = ("render.png", "render.json", "neural.exr", "reference.exr", "error.exr", "receding.png", "relief.png")
EARLIER_RENDER = ("render.json", rb'\{\s*"spp": \d+,\s*"neural_s":')


@dataclass(frozen=True)
class RenderJob:
    """The settings of the same names in conf/render.yaml."""

    height: int
    spp: int
    variant: str
    out: Path | None

    def __post_init__(self) -> None:
        require_range("height", self.height, 8, 4096)
        require_range("spp", self.spp, 2, 2**20)


@dataclass(frozen=True)
class _Output:
    """Where the results go. A folder in which they would replace the user's files is refused."""

    folder: Path
    step: int = 0  # in TensorBoard

    def __post_init__(self) -> None:
        self.files.require_replaceable(FILES, EARLIER_RENDER)

    @property
    def files(self) -> Outputs:
        return Outputs(self.folder, "render")

    def exr(self, name: str, image: np.ndarray) -> None:
        self.files.write({f"{name}.exr": scenes.as_exr(image)})

    def picture(self, name: str, panels: Mapping[str, np.ndarray]) -> None:
        with closing(Board(self.folder)) as board:
            publish_picture(images.labelled_row(panels), name, self.files, board, self.step)


def _compare(reference: Halves, neural: Halves, output: _Output) -> dict[str, Any]:
    """Write the two images with their error, and return the metrics."""
    metrics = RenderMetrics.between(reference.pixels, neural.pixels)
    flip_error = flip(reference.image, neural.image)
    of_flip = "" if flip_error is None else f", FLIP {flip_error:.4f}"
    of_fit = f"{metrics.psnr_of_fit:.1f} dB" if metrics.psnr_of_fit else "below what this noise can show"
    log.info(
        f"Image PSNR {metrics.psnr:.1f} dB{of_flip}; noise alone would give {metrics.psnr_of_noise:.1f} dB.\n"
        f"The fit's own error is {of_fit} (at least {metrics.psnr_of_fit_at_least:.1f} dB).\n"
        f"Rendering took {neural.seconds:.1f} s with the network and {reference.seconds:.1f} s with the reference."
    )

    output.exr("reference", reference.image)
    output.exr("error", np.abs(neural.image - reference.image))
    # Two images that each have one half from the fit and one from the reference differ by noise alone.
    noise = images.error((reference.pixels[0] + neural.pixels[1]) / 2, (neural.pixels[0] + reference.pixels[1]) / 2)
    output.picture("render", images.comparison(reference.image, neural.image) | {f"noise x{images.ERROR_GAIN}": noise})
    return dataclasses.asdict(metrics) | {"flip": flip_error, "reference_s": reference.seconds}


def _render(
    reference_scene: "mi.Scene | None",
    neural_scene: "mi.Scene",
    spp: int,
    output: _Output,
    more_results: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """Render the fit, beside its reference if there is one. Return what render.json holds."""
    neural = Halves.render(neural_scene, spp)
    output.exr("neural", neural.image)
    results = {"spp": spp // 2 * 2, "neural_s": neural.seconds, **(more_results or {})}
    if reference_scene:
        results |= _compare(Halves.render(reference_scene, spp), neural, output)
    else:
        output.picture("render", {"neural": images.display(neural.image)})
    output.files.write({"render.json": as_json(results)})
    log.info(f"Wrote {output.folder / 'render.png'}, with EXR files and render.json beside it.")
    return results


def _render_alone(network: dict[str, Any], latents: Latents, job: RenderJob, output: _Output) -> dict[str, Any]:
    members = [name for parameter in latents.parameters() for name in parameter.named_values]
    row = [network | {"member": name} for name in members[:ROW]] or [network]
    scene = plane_scene(network, job.height) if latents.texture else preview_scene(row, job.height)
    return _render(None, mi.load_dict(scene), job.spp, output)


def _render_spheres(
    pair: Pair, network: dict[str, Any], latents: Latents, job: RenderJob, output: _Output
) -> dict[str, Any]:
    """Render a sphere for each of some points of the domain."""
    shown = list(pair.source.domain.test_points(ROW // 2 + 1).items())[:ROW]
    if not pair.source.domain.is_one_point:
        log.info(f"From left to right: {'; '.join(name for name, _ in shown)}.")

    references = []
    fits = []
    with ExitStack() as stack:
        for _, (point, surface) in shown:
            stack.enter_context(surface.as_given())
            references.append(surface.as_bsdf() if surface.is_one_point else surface.bsdf)
            fits.append(network | latents.settings_at(point))
        reference_scene = mi.load_dict(preview_scene(references, job.height))
        return _render(reference_scene, mi.load_dict(preview_scene(fits, job.height)), job.spp, output)


def _render_planes(source: "mi.BSDF", network: "mi.BSDF", job: RenderJob, output: _Output) -> dict[str, Any]:
    """Render a lit square, and a plane that recedes, at so few samples that the source aliases."""
    far_source = mi.load_dict(plane_scene(source, job.height, RECEDING_TILES))
    far_network = mi.load_dict(plane_scene(network, job.height, RECEDING_TILES))
    converged = scenes.render(far_source, max(4 * job.spp, 64 * FEW_SAMPLES), seed=2)
    aliased = scenes.render(far_source, FEW_SAMPLES, seed=0)
    filtered = scenes.render(far_network, FEW_SAMPLES, seed=0)

    panels = {"converged": converged, f"source, {FEW_SAMPLES} spp": aliased, f"neural, {FEW_SAMPLES} spp": filtered}
    output.picture("receding", {label: images.display(image) for label, image in panels.items()})
    psnr = images.psnr(converged, filtered)
    psnr_of_source = images.psnr(converged, aliased)
    log.info(
        f"On a receding plane at {FEW_SAMPLES} samples a pixel, against a converged image: the network "
        f"{psnr:.1f} dB, the source {psnr_of_source:.1f} dB."
    )

    near_source = mi.load_dict(plane_scene(source, job.height))
    near_network = mi.load_dict(plane_scene(network, job.height))
    receding = {"receding_psnr": psnr, "receding_psnr_of_source": psnr_of_source}
    return _render(near_source, near_network, job.spp, output, receding)


def _render_relief(
    domain: Domain, flat: Domain, network: dict[str, Any], job: RenderJob, output: _Output
) -> dict[str, Any]:
    """Render a patch's real geometry, beside its fit on a plane and beside flat maps."""

    def scene_of(surface: dict[str, Any]) -> "mi.Scene":
        return mi.load_dict(relief_scene(surface, job.height, RELIEF_TILES), parallel=False)

    geometry = scene_of(domain.geometry(RELIEF_TILES))
    neural = scene_of(tiled_plane(network, RELIEF_TILES))
    rendered = {
        "real geometry": scenes.render(geometry, job.spp, seed=0),
        "neural, on a plane": scenes.render(neural, job.spp, seed=0),
        "flat maps": render_flat(neural, flat.surface_at(np.zeros(3)), job.spp),
    }
    output.picture("relief", {label: images.display(image) for label, image in rendered.items()})
    of_maps = images.psnr(rendered["real geometry"], rendered["flat maps"])
    log.info(f"Flat maps have an image PSNR of {of_maps:.1f} dB. {output.folder / 'relief.png'} shows all three.")
    return _render(geometry, neural, job.spp, output, {"psnr_of_flat_maps": of_maps})


def _why_alone(material: object) -> str | None:
    """Return why there is no reference to render, given the `bsdf` setting or a Python object."""
    if isinstance(material, Mapping) and not material:
        return "To compare it, name its material with material=FILE."
    if isinstance(material, Mapping) and Path(str(material.get("path"))).suffix.lower() in TABLE_SUFFIXES:
        return "A table cannot be rendered."
    return None


@console.phase("rendering")
def render_run(folder: RunFolder, job: RenderJob, given: object = None) -> dict[str, Any]:
    """Render a fit in a preview scene. `given` is a material to use in place of the one that the run names."""
    latents = plugin.read_renderable(folder.model).encoding.latents
    config = stored_run(folder)
    output = _Output(job.out or folder.results, config.steps)
    variant = choose_render_variant(job.variant, torch.cuda.is_available())
    network = {"type": "neural", "filename": str(folder.model)}

    if reason := _why_alone(config.bsdf if given is None else given):
        log.info(f"{folder.model} is rendered alone. {reason}")
        with using_variant(variant):
            plugin.register()
            return _render_alone(network, latents, job, output)

    with reopened(folder, variant, given) as pair:
        plugin.register()
        if not pair.source.domain.grid:
            return _render_spheres(pair, network, latents, job, output)
        if flat := pair.source.domain.flat_maps():
            return _render_relief(pair.source.domain, flat, network, job, output)
        with pair.material.surface.as_given():
            return _render_planes(pair.material.surface.bsdf, mi.load_dict(network), job, output)


@console.phase("rendering the scene")
def render_scene(path: Path, parameters: Mapping[str, Any], job: RenderJob) -> dict[str, Any]:
    """Render a scene. If `convert` wrote it, it is shown beside its source."""
    if path.is_dir():
        path = path / SCENE_FILE
    record_path = path.parent / RECORD_FILE
    with using_variant(choose_render_variant(job.variant, torch.cuda.is_available(), any_colour=True)):
        plugin.register()
        neural = scenes.load_scene(path, parameters, job.height)
        if path.name != SCENE_FILE or not record_path.exists():
            log.info(f"{path} was not written by pipeline.convert, so it has no reference to compare with.")
            return _render(None, neural, job.spp, _Output(job.out or new_output_folder("render")))

        try:
            record = json.loads(record_path.read_bytes())
            reference = scenes.load_scene(Path(record["source"]), {**record["parameters"], **parameters}, job.height)
        except (OSError, ValueError, LookupError, PipelineError) as error:
            log.warning(f"The scene's source does not load, so there is no reference: {cause_of(error)}")
            reference = None
        return _render(reference, neural, job.spp, _Output(job.out or path.parent / "render"))
