"""Path-traced images of a fit beside its reference."""

import dataclasses
import json
import logging
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mitsuba as mi
import numpy as np
import torch

from pipeline.config import require_range
from pipeline.domains.base import Domain, TestPoint
from pipeline.errors import PipelineError, cause_of
from pipeline.files import as_json
from pipeline.ownership import Outputs
from pipeline.quality import images
from pipeline.quality.publish import publish_picture
from pipeline.quality.render_metrics import Halves, RenderMetrics, flip_map
from pipeline.rendering import plugin, scenes
from pipeline.rendering.scenes import RECORD_FILE, SCENE_FILE
from pipeline.run_folder import new_output_folder
from pipeline.runtime import choose_render_variant, using_variant
from pipeline.telemetry import console
from pipeline.telemetry.board import Board

log = logging.getLogger(__name__)

ROW = 8  # spheres, at most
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
class Output:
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


def _compare(reference: Halves, neural: Halves, output: Output) -> dict[str, Any]:
    """Write the two images with their error, and return the metrics."""
    metrics = RenderMetrics.between(reference.pixels, neural.pixels)
    errors = flip_map(reference.image, neural.image)
    flip_error = None if errors is None else float(errors.mean())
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


def render_both(
    reference_scene: "mi.Scene | None",
    neural_scene: "mi.Scene",
    spp: int,
    output: Output,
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


def points_shown(domain: Domain) -> dict[str, TestPoint]:
    """Return the points of a domain that each get a sphere, from left to right."""
    return dict(list(domain.test_points(ROW // 2 + 1).items())[:ROW])


@console.phase("rendering the scene")
def render_scene(
    path: Path, parameters: Mapping[str, Any], job: RenderJob, shown_as: Path | None = None
) -> dict[str, Any]:
    """Render a scene, which may stand for the asset `shown_as`. If `convert` wrote it, it is beside its source."""
    if path.is_dir():
        path = path / SCENE_FILE
    record_path = path.parent / RECORD_FILE
    with using_variant(choose_render_variant(job.variant, torch.cuda.is_available(), any_colour=True)):
        plugin.register()
        neural = scenes.load_scene(path, parameters, job.height)
        if path.name != SCENE_FILE or not record_path.exists():
            log.info(f"{shown_as or path} was not written by pipeline.convert, so it has no reference to compare with.")
            return render_both(None, neural, job.spp, Output(job.out or new_output_folder("render")))

        try:
            record = json.loads(record_path.read_bytes())
            reference = scenes.load_scene(Path(record["source"]), {**record["parameters"], **parameters}, job.height)
        except (OSError, ValueError, LookupError, PipelineError) as error:
            log.warning(f"The scene's source does not load, so there is no reference: {cause_of(error)}")
            reference = None
        return render_both(reference, neural, job.spp, Output(job.out or path.parent / "render"))
