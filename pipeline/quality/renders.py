"""Path-traced images of a fit beside its reference, and the part of their difference that is not noise."""

import importlib.util
import json
import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mitsuba as mi
import numpy as np
import torch

from pipeline.config import TABLE_SUFFIXES, require_range
from pipeline.errors import PipelineError, cause_of
from pipeline.files import write_json
from pipeline.model.latent_texture import LatentTexture
from pipeline.model.latents import Codes
from pipeline.quality import images
from pipeline.quality.evaluation import reopened, stored_run
from pipeline.quality.publish import publish_picture
from pipeline.rendering import plugin, scenes
from pipeline.rendering.points import InFamily
from pipeline.rendering.preview import plane_scene, preview_scene
from pipeline.rendering.scenes import RECORD_FILE, SCENE_FILE
from pipeline.run_folder import RunFolder, new_output_folder
from pipeline.runtime import choose_render_variant, using_variant
from pipeline.sampling.textured import Textured
from pipeline.sampling.varying import Varied
from pipeline.telemetry import console
from pipeline.telemetry.board import Board

log = logging.getLogger(__name__)

ROW = 8  # spheres, at most
RECEDING_TILES, FEW_SAMPLES = 64, 4


@dataclass(frozen=True)
class RenderJob:
    height: int
    spp: int
    variant: str
    out: Path | None

    def __post_init__(self) -> None:
        require_range("height", self.height, 8, 4096)
        require_range("spp", self.spp, 2, 2**20)


def compare_halves(reference: np.ndarray, neural: np.ndarray) -> dict[str, Any]:
    """Figures from two independent renders of each, [2, height, width, 3].

    The halves' differences share the fit's error and nothing else, so the mean of their product is its square.
    """
    first, second = images.display(neural) - images.display(reference)
    products = (first * second).mean(axis=-1, dtype=np.float64)
    square, doubt = products.mean(), 2 * products.std() / np.sqrt(products.size)
    noise = [np.sqrt(np.mean(np.diff(images.display(halves), axis=0) ** 2)) / 2 for halves in (reference, neural)]
    return {
        "psnr": images.psnr(reference.mean(axis=0), neural.mean(axis=0)),
        "psnr_of_noise": images.decibels(np.mean((first - second) ** 2) / 4),
        "psnr_of_fit": images.decibels(square) if square > doubt else None,  # None: lost in the noise
        "psnr_of_fit_at_least": images.decibels(max(square, 0) + doubt),
        "noise_ratio": float(noise[1] / noise[0]) if noise[0] else None,
    }


def _flip(reference: np.ndarray, neural: np.ndarray) -> float | None:
    if not importlib.util.find_spec("flip_evaluator"):
        return None
    import flip_evaluator

    # In its HDR mode, an all-black reference ends the process.
    return float(flip_evaluator.evaluate(images.display(reference), images.display(neural), "LDR", applyMagma=False)[1])


def _halves(scene: "mi.Scene", spp: int) -> tuple[np.ndarray, float]:
    """Two independent renders, and the seconds that both would take without the first's compilation."""
    first, started = scenes.render(scene, spp // 2, seed=0), time.perf_counter()
    return np.stack([first, scenes.render(scene, spp // 2, seed=1)]), 2 * (time.perf_counter() - started)


def _render(
    reference_scene: "mi.Scene | None",
    neural_scene: "mi.Scene",
    spp: int,
    out: Path,
    step: int,
    more: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    neural, neural_s = _halves(neural_scene, spp)
    figures: dict[str, Any] = {"spp": spp // 2 * 2, "neural_s": neural_s, **(more or {})}
    exrs = {"neural": neural.mean(axis=0)}
    panels = {"neural": images.display(exrs["neural"])}
    if reference_scene:
        reference, reference_s = _halves(reference_scene, spp)
        exrs |= {"reference": reference.mean(axis=0), "error": np.abs((neural - reference).mean(axis=0))}
        figures |= compare_halves(reference, neural)
        figures |= {"flip": _flip(exrs["reference"], exrs["neural"]), "reference_s": reference_s}
        # The same samples with one half's sign flipped: the error's noise, without the error.
        noise = images.error(reference[0] / 2 + neural[1] / 2, neural[0] / 2 + reference[1] / 2)
        panels = images.comparison(exrs["reference"], exrs["neural"]) | {f"noise x{images.ERROR_GAIN}": noise}
        fit = f"{figures['psnr_of_fit']:.1f} dB" if figures["psnr_of_fit"] else "below what this noise can show"
        flip = "" if figures["flip"] is None else f", FLIP {figures['flip']:.4f}"
        log.info(
            f"Image PSNR {figures['psnr']:.1f} dB{flip}; noise alone would give {figures['psnr_of_noise']:.1f} dB.\n"
            f"The fit's own error is {fit} (at least {figures['psnr_of_fit_at_least']:.1f} dB).\n"
            f"Rendering took {neural_s:.1f} s with the network and {reference_s:.1f} s with the reference."
        )

    for name, image in exrs.items():
        scenes.write_exr(out / f"{name}.exr", image)
    with closing(Board(out)) as board:
        publish_picture(images.labelled_row(panels), "render", out, board, step)
    write_json(out / "render.json", figures)
    log.info(f"Wrote {out / 'render.png'}, with EXR files and render.json beside it.")
    return figures


@console.phase("rendering")
def render_run(folder: RunFolder, job: RenderJob, given: Any = None) -> dict[str, Any]:
    latents = plugin.read_renderable(folder.model).encoding.latents
    config, out = stored_run(folder), job.out or folder.results
    variant = choose_render_variant(job.variant, torch.cuda.is_available())
    network = {"type": "neural", "filename": str(folder.model)}
    is_table = (
        Path(str((given if isinstance(given, dict) else config.bsdf).get("path"))).suffix.lower() in TABLE_SUFFIXES
    )
    if is_table or (given is None and not config.bsdf):
        hint = "A table cannot be rendered." if is_table else "To compare it, name its material with material=FILE."
        log.info(f"{folder.model} is rendered alone. {hint}")
        with using_variant(variant):
            plugin.register()
            row = (
                [network | {"member": name} for name in latents.names[:ROW]]
                if isinstance(latents, Codes)
                else [network]
            )
            scene = (
                plane_scene(network, job.height)
                if isinstance(latents, LatentTexture)
                else preview_scene(row, job.height)
            )
            return _render(None, mi.load_dict(scene), job.spp, out, step=0)

    with reopened(folder, variant, given) as pair:
        plugin.register()
        if isinstance(pair.source, Textured):
            with pair.material.surface.as_given():
                return _render_textured(pair.material.surface.bsdf, mi.load_dict(network), job, out, config.steps)
        if negative_share := pair.material.traits.negative_share:
            log.info(f"{negative_share:.1%} of the material's values are negative. The reference has zero for them.")
        shown = [(pair.material.surface, network)]
        if isinstance(pair.source, Varied):
            examples = list(pair.source.examples(ROW // 2 + 1).items())[:ROW]
            log.info(f"From left to right: {'; '.join(name for name, _ in examples)}.")
            shown = [(surface, network | _settings_at(latents, name, point)) for name, (point, surface) in examples]
        references = [x.as_bsdf() if negative_share or x.is_one_point else x.bsdf for x, _ in shown]
        reference, neural = (
            mi.load_dict(preview_scene(row, job.height)) for row in (references, [x for _, x in shown])
        )
        with ExitStack() as stack:
            for surface, _ in shown:
                stack.enter_context(surface.as_given())
            return _render(reference, neural, job.spp, out, config.steps)


def _settings_at(latents: Any, name: str, point: np.ndarray) -> dict[str, Any]:
    """The plugin's, for a member or a family's point."""
    if isinstance(latents, Codes):
        return {"member": name}
    values = np.split(point, np.cumsum([len(entry.low) for entry in latents.ranges])[:-1])
    return {
        InFamily.name(entry.key): float(x[0]) if len(x) == 1 else {"type": "rgb", "value": x.tolist()}
        for entry, x in zip(latents.ranges, values, strict=True)
    }


def _render_textured(source: "mi.BSDF", network: "mi.BSDF", job: RenderJob, out: Path, step: int) -> dict[str, Any]:
    """A lit swatch; and a plane that recedes, at so few samples that the source aliases."""
    far = [mi.load_dict(plane_scene(bsdf, job.height, RECEDING_TILES)) for bsdf in (source, network)]
    converged = scenes.render(far[0], max(4 * job.spp, 64 * FEW_SAMPLES), seed=2)
    plain, neural = (scenes.render(scene, FEW_SAMPLES, seed=0) for scene in far)
    more = {"receding_psnr": images.psnr(converged, neural), "receding_psnr_of_source": images.psnr(converged, plain)}
    panels = {"converged": converged, f"source, {FEW_SAMPLES} spp": plain, f"neural, {FEW_SAMPLES} spp": neural}
    with closing(Board(out)) as board:
        publish_picture(
            images.labelled_row({x: images.display(y) for x, y in panels.items()}), "receding", out, board, step
        )
    log.info(
        f"On a receding plane at {FEW_SAMPLES} samples a pixel, against a converged image: the network "
        f"{more['receding_psnr']:.1f} dB, the source {more['receding_psnr_of_source']:.1f} dB."
    )
    reference, fitted = (mi.load_dict(plane_scene(bsdf, job.height)) for bsdf in (source, network))
    return _render(reference, fitted, job.spp, out, step, more)


@console.phase("rendering the scene")
def render_scene(path: Path, parameters: Mapping[str, Any], job: RenderJob) -> dict[str, Any]:
    path = path / SCENE_FILE if path.is_dir() else path
    with using_variant(choose_render_variant(job.variant, torch.cuda.is_available(), any_colour=True)):
        plugin.register()
        neural = scenes.load_scene(path, parameters, job.height)
        if path.name != SCENE_FILE or not (path.parent / RECORD_FILE).exists():
            log.info(f"{path} was not written by pipeline.convert, so it has no reference to compare with.")
            return _render(None, neural, job.spp, job.out or new_output_folder("render"), step=0)
        try:
            record = json.loads((path.parent / RECORD_FILE).read_bytes())
            reference = scenes.load_scene(Path(record["source"]), {**record["parameters"], **parameters}, job.height)
        except (OSError, ValueError, LookupError, PipelineError) as error:
            log.warning(f"The scene's source does not load, so there is no reference: {cause_of(error)}")
            reference = None
        return _render(reference, neural, job.spp, job.out or path.parent / "render", step=0)
