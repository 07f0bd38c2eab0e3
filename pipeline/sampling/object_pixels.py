"""Samples of a photographed object. Most are the terms of pixels, and the rest are values of its plain model.

Later bounces read the network as it was when the chunk began, so a checkpoint keeps that `snapshot`.

A user's own network leaves those bounces to the plain model. The fit is reciprocal, because its inputs do not change
when the two directions are exchanged.
"""

import dataclasses
import math

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.config import ModelConfig, TrainConfig, defaults
from pipeline.config.limits import PIXEL_LOSS
from pipeline.domains.base import Domain
from pipeline.errors import PipelineError
from pipeline.frameworks.host import uploaded
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.model.latents import Latents
from pipeline.model.layout import PIXEL_ROWS, PixelTargets, RowKind
from pipeline.references.object_scene.directions import STRATA
from pipeline.references.object_scene.material import PhotographedObject
from pipeline.references.rows import Rows
from pipeline.sampling.all_directions import AllDirections
from pipeline.sampling.dataset import ChunkStart, Samples
from pipeline.sampling.directions import GOLDEN_RATIO_FRACTION
from pipeline.sampling.inputs import SPARE

# These stay the same when wi and wo are exchanged. So the fit is reciprocal, and each pixel also shows its reverse.
SYMMETRIC = (
    "cos_d",
    "schlick",
    "cos_h",
    "sin_h",
    "log_sin2_h_6",
    "log_sin2_h_4",
    "log_sin2_h_2",
    "mean_cos",
    "mean_log_cos",
)
PLAIN_PERIOD = 8  # One block of rows in so many holds the plain model.
PLAIN_WEIGHT = 0.01
FIRST_BATCHES = 100  # hold nothing else, unless the run is short. So the network starts with a lobe in the right place.
FIRST_WEIGHT = 0.3
VALIDATION_PIXELS = 128
VALIDATION_LANES = 4 * STRATA


class ObjectPixels(AllDirections):
    """Its rows are those of `loss=by_pixel`. Its `held_out` rows are values of the plain model."""

    rows_per_lane = 2
    targets = PixelTargets.COLUMNS

    def __init__(self, material: Material, domain: Domain, config: TrainConfig) -> None:
        super().__init__(material, domain, config)
        reference = material.surface.reference
        assert isinstance(reference, PhotographedObject)
        self.object = reference
        self.reads_network = reference.lights_itself
        self.first_rows = min(FIRST_BATCHES, math.ceil(config.steps / config.sampling.reuse / 10)) * config.batch_size
        self._table: mi.Float | None = None

    def require_suitable(self, config: TrainConfig) -> None:
        if config.workload == "slice":
            raise PipelineError("experiment=slice needs a material that can be asked at any direction.")
        if config.loss != PIXEL_LOSS:
            raise PipelineError(f"loss={config.loss} needs values, and photographs give only pixels. Leave it out.")
        if config.batch_size % PIXEL_ROWS:
            raise PipelineError(f"batch_size={config.batch_size} is no multiple of {PIXEL_ROWS}, the rows of a pixel.")
        if config.sampling.held_out != defaults().sampling.held_out:
            raise PipelineError("sampling.held_out is for a table's rows. Hold out photographs with +bsdf.held_out=N.")
        if config.sampling.exposure != 1 or config.sampling.uv:
            raise PipelineError("sampling.exposure and sampling.uv do not apply to an object. Leave them out.")
        changes_latents = config.texture.latents != "baked" or config.texture.stratified or config.encoder._target_
        if self.material.traits.textured and changes_latents:
            raise PipelineError("An object's latents stay as baked. Leave out encoder, texture.latents and stratified.")

    def encoding(self, inputs: str = "features", latents: Latents | None = None) -> Encoding:
        encoding = super().encoding(inputs, latents)
        if inputs not in ("features", "few"):
            return encoding
        of_directions = tuple(name for name in SYMMETRIC if inputs == "features" or name not in SPARE)
        of_latents = tuple(name for name in encoding.features if name.startswith("latent."))
        return dataclasses.replace(encoding, features=of_directions + of_latents)

    def encoding_for(self, model: ModelConfig, latents: Latents | None = None) -> Encoding:
        return dataclasses.replace(super().encoding_for(model, latents), gamut=self.object.gamut)

    def _pixel(self, block: "mi.UInt32", seed: "mi.UInt32") -> list["mi.Vector3f"]:
        """Return the place, the weight and the weighted bounds of each block's pixel. Neighbours get distant ones."""
        pixels = self.object.pixels
        if self._table is None:
            weights = pixels.weights(pixels.radiance)
            bounds = (np.clip(bound, -1e20, 1e20) * weights for bound in pixels.bounds())
            self._table = uploaded(mi.Float, np.hstack([pixels.place, weights, *bounds], dtype=np.float32).ravel())
        fraction = block * GOLDEN_RATIO_FRACTION + mi.sample_tea_32(seed, mi.UInt32(0))[0]
        index = mi.UInt32(mi.UInt64(fraction) * dr.opaque(mi.UInt64, len(pixels.place)) >> 32)
        row = list(dr.gather(mi.ArrayXf, self._table, index, shape=(12, dr.width(block))))
        return [mi.Vector3f(*row[first : first + 3]) for first in range(0, 12, 3)]

    def draw_chunk(self, sampler: "mi.Sampler", seed: "mi.UInt32", start: ChunkStart) -> list[Samples]:
        lane = dr.arange(mi.UInt32, sampler.wavefront_size())
        block = lane // (PIXEL_ROWS // self.rows_per_lane)
        is_first = lane * self.rows_per_lane < dr.opaque(mi.UInt32, max(self.first_rows - start.row, 0))
        is_plain = is_first | ((block + seed) % PLAIN_PERIOD == 0)
        plain_weight = dr.select(is_first, FIRST_WEIGHT, dr.opaque(mi.Float, PLAIN_WEIGHT))

        place, weight, low, high = self._pixel(block, seed)
        guess = self.object.plain.guess
        if start.network:
            guess = guess._replace(value=start.network)
        paths = self.object.shoot.known.trace(place, lane, seed, guess, ~is_plain)

        rows = []
        for number, term in enumerate(paths.terms):
            plain = self.draw(sampler, seed + number)
            point = [dr.select(is_plain, *both) for both in zip(plain.point, (*paths.uv, 0), strict=False)]
            rows.append(
                Samples(
                    wi=dr.select(is_plain, plain.wi, paths.wi),
                    wo=dr.select(is_plain, plain.wo, term.wo),
                    value=dr.select(is_plain, plain.value * self.object.plain.conserving(plain.wi, plain.wo), 0),
                    is_known=plain.is_known | ~is_plain,
                    point=point,
                    kind=dr.select(is_plain, RowKind.USUAL, RowKind.PIXEL),
                    more_targets=[*dr.select(is_plain, plain_weight, term.light * weight / STRATA), *low, *high],
                )
            )
        return rows

    def validation_rows(self, count: int, seed: int) -> Rows:
        """They are pixels of the photographs that are fitted, since the others must not decide when a run stops."""
        plain = self.object.plain
        pixels = self.object.pixels.some(VALIDATION_PIXELS, seed)
        is_exact = pixels.is_clipped.sum(axis=1) == 0
        pixels = pixels.at(is_exact) if is_exact.any() else pixels
        paths = self.object.shoot.known.paths(pixels.place, VALIDATION_LANES, plain.guess, seed)
        rows = paths.as_rows(np.maximum(pixels.radiance, 0), plain.is_textured)
        first, second = rows.halves(self.object.plain_values(rows))
        return rows._replace(noise=(first - second) / 2)

    def describe(self) -> str:
        recovered = self.object
        return (
            f"{'a textured' if recovered.plain.is_textured else 'a uniform'} object in {len(recovered.pixels.place):,} "
            f"pixels of {len(recovered.fitted)} photographs, with {len(recovered.held_out)} more held out. "
            f"Its plain model has {recovered.plain.describe()}"
        )

    def caveat(self) -> str:
        coverage = self.object.coverage
        text = (
            f"{coverage.unseen_fraction:.0%} of all pairs of directions were never seen, and there the fit is a smooth "
            "guess that leans on the plain model."
        )
        if angles := coverage.unseen_angles():
            text += f" No highlight was seen with the light {' or '.join(angles)} from the camera."
        if not self.object.knows_exposure:
            text += (
                " No background confirms the exposure, so its brightness is only as right as the emitters' strength."
            )
        return text
