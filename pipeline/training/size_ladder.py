"""The sizes that `size=auto` tries, from the cheapest to render to the full one."""

from collections.abc import Collection
from typing import NamedTuple

import mitsuba as mi

from pipeline.config import OPTIMIZER_OF_RECIPES, TrainConfig, replaced
from pipeline.references.textured.textures import Textures
from pipeline.sampling.source import Source


class Rung(NamedTuple):
    """A size of network, and its steps as a fraction of the full-size fit's."""

    inputs: str
    width: int
    depth: int
    effort: float


UNIFORM = (
    Rung("few", 4, 2, effort=0.375),
    Rung("few", 6, 2, effort=0.375),
    Rung("few", 8, 2, effort=0.5),
    Rung("features", 8, 2, effort=0.5),
    Rung("features", 12, 2, effort=0.75),
    Rung("features", 14, 3, effort=1.25),
    Rung("features", 20, 3, effort=1.25),
)
VARYING = (
    Rung("few", 12, 2, effort=1.0),
    Rung("few", 16, 2, effort=1.0),
    Rung("few", 20, 3, effort=1.0),
    Rung("features", 28, 3, effort=1.0),
)
TEXTURED = (
    Rung("few", 12, 2, effort=0.8),
    Rung("few", 14, 3, effort=4.0),
    Rung("few", 16, 3, effort=4.0),
    Rung("few", 20, 3, effort=2.0),
    Rung("features", 28, 3, effort=1.3),
)
# These come first if the material may be Lambertian, whose network needs no direction.
UNIFORM_DIFFUSE = (Rung("none", 1, 1, effort=0.05),)
VARYING_DIFFUSE = (Rung("none", 8, 1, effort=0.25), Rung("none", 12, 2, effort=0.25))

# A small network likes a higher rate, and has no room for what finer latents at a coarse level could tell it.
SMALL_TEXTURED = {"optimizer.lr": 0.014, "texture.focus": 0.0}
# It trains on a sample in far less time than a texture takes to give one. So more steps only pass over them more often.
LEAST_REUSE = 4
REUSE_PER_EFFORT = 3.75
CHANNEL_STEP = 4


def _rungs(source: Source) -> tuple[Rung, ...]:
    is_glossy = bool(source.material.surface.reference.lobe_flags() & +mi.BSDFFlags.Glossy)
    if source.domain.is_one_point:
        return UNIFORM if is_glossy else UNIFORM_DIFFUSE + UNIFORM
    rungs = TEXTURED if source.domain.grid else VARYING
    return rungs if is_glossy else VARYING_DIFFUSE + rungs


def _fewest_channels(source: Source, most: int) -> int:
    """Return how many bytes of a texel hold a material's normal and all its other textures, up to `most`."""
    surface = source.material.surface
    textures = Textures(surface)
    if not (surface.reference.is_native and textures.count):  # Nothing is known of what varies.
        return most
    needed = textures.count + (2 if textures.normal else 0)
    return min(needed + -needed % CHANNEL_STEP, most)


def smaller_configs(full: TrainConfig, source: Source, pinned: Collection[str]) -> list[TrainConfig]:
    """Return the settings to try before `full`, cheapest first. The `pinned` keys stay as they are in it."""
    common: dict[str, object] = {"model.activation": "smelu"}
    if source.domain.grid:
        common |= SMALL_TEXTURED | {"texture.channels": _fewest_channels(source, full.texture.channels)}
    if full.optimizer.name != OPTIMIZER_OF_RECIPES or full.optimizer._target_:
        common.pop("optimizer.lr", None)

    configs = {}  # by their shapes, since pinned keys may make two rungs the same
    for rung in _rungs(source):
        inputs = rung.inputs if full.model.inputs == "features" else full.model.inputs  # A recipe's own are kept.
        settings = common | {"model.inputs": inputs, "model.width": rung.width, "model.depth": rung.depth}
        settings["steps"] = max(round(rung.effort * full.steps), 1)
        if source.domain.grid:
            effort = 1 if "steps" in pinned else rung.effort
            settings["sampling.reuse"] = max(round(REUSE_PER_EFFORT * effort), LEAST_REUSE)
        config = replaced(full, {key: value for key, value in settings.items() if key not in pinned})
        configs[config.model.inputs, config.model.width, config.model.depth] = config
    configs.pop((full.model.inputs, full.model.width, full.model.depth), None)
    return list(configs.values())
