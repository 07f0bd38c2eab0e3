"""What to try after a poor fit. A hint names only changes, and its defaults are those of the material's recipe."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.config import RANGES, TrainConfig, defaults, flatten
from pipeline.quality.metrics import Metrics
from pipeline.quality.verdict import POOR_PSNR, shortcomings
from pipeline.references.probing.traits import NOTABLE_DELTA_SHARE

SHORT_RUN_FRACTION = 0.25  # of the default recipe's samples
RATES_TO_SWEEP = (0.0003, 0.001, 0.003, 0.01)
MAX_CHANNELS = 16
SPARE_PSNR = 5.0  # in dB over the goal of size=auto
SMALL_NETWORK = 1000  # weights. With fewer, the network is a small part of a render's time.
MUCH_SHARPER = 10.0  # dB


def hint(config: TrainConfig, metrics: Metrics | Mapping[str, Any], recipes: Sequence[str] = ()) -> str:
    """Name the first way in which the run falls short of its default recipe, or else suggest more of everything.

    `config.steps` is the number of steps that were taken, and `recipes` names the material's files in conf/recipe/.
    """
    metrics = Metrics.of(metrics)
    if (metrics.left_out or 0) > NOTABLE_DELTA_SHARE:
        return "It was stored without its delta lobes. Fit it again, and it keeps them."
    if metrics.holds_outside is False:
        return "Use it on meshes whose uv stays in that square, or give its textures one tiling and one wrap mode."
    if "delta" in recipes:
        return "It has only delta lobes, and no setting changes how those are fitted."
    if shortcomings(metrics) and not shortcomings(metrics.replace(noise=None)):
        return "Its values are right, but our lobes cannot follow them, so its renders need more samples."

    if _is_finer_than_its_texels(metrics):
        return "Its coarser levels fit well, so it has detail that is finer than its texels: raise texture.resolution."

    default = defaults(recipes)
    if config.steps * config.batch_size < SHORT_RUN_FRACTION * default.steps * default.batch_size:
        return _train_for_longer(config, default)
    if config.model._target_:
        rates = ",".join(str(rate) for rate in RATES_TO_SWEEP if rate != config.optimizer.lr)
        return f"For a network of your own, sweep the rate first: -m optimizer.lr={rates}."
    if metrics.held_out_rows:
        return "A table may be too sparse or too noisy for this network: try a smaller one, or measure more rows."
    return _return_to_default(config, default) or _grow(config, default, is_textured=metrics.levels is not None)


def size_hint(config: TrainConfig, metrics: Metrics, weights: int) -> str | None:
    """Suggest `size=auto` after a good fit that is larger than it needs to be."""
    may_be_sized = config.size is None and not (config.model._target_ or config.init)
    psnr = metrics.psnr_worst or metrics.psnr
    if not (may_be_sized and psnr and metrics.verdict == "good" and weights > SMALL_NETWORK):
        return None
    # A texture's error is mostly that of its latents, which a smaller network hardly adds to.
    is_of_maps = metrics.levels and metrics.psnr_of_flat_maps is None
    if is_of_maps or psnr >= config.goal.psnr + SPARE_PSNR:
        return "A much smaller network would probably do, and render faster: try size=auto."
    return None


def _is_finer_than_its_texels(metrics: Metrics) -> bool:
    levels = metrics.levels or {}
    if "1" not in levels or metrics.psnr_of_flat_maps is not None:
        return False
    return (levels["0"].psnr or 0) < POOR_PSNR < (levels["1"].psnr or 0) - MUCH_SHARPER


def _train_for_longer(config: TrainConfig, default: TrainConfig) -> str:
    for name, limit in dataclasses.asdict(config.stop).items():
        if limit is not None:
            return (
                f"Train for longer: it took only {config.steps:,} steps. "
                f"Leave out stop.{name} if that ended it, and otherwise raise steps."
            )
    lower = [key for key in ("steps", "batch_size") if getattr(config, key) < getattr(default, key)]
    settings = " ".join(f"{key}={getattr(default, key)}" for key in lower)
    return f"Train for longer: the default for this material is {settings}."


def _return_to_default(config: TrainConfig, default: TrainConfig) -> str | None:
    if config.loss != default.loss:
        return f"Try loss={default.loss}, which weighs dark and bright directions alike."
    if config.optimizer._target_ or config.optimizer.name != default.optimizer.name:
        return f"Try the default optimizer, {default.optimizer.name}, at its default rate."
    if config.optimizer.lr != default.optimizer.lr:
        return f"Try optimizer.lr={default.optimizer.lr}, the default for this material."
    if config.model.inputs != default.model.inputs:
        return f"Try model.inputs={default.model.inputs}, which helps the network to find narrow lobes."
    return None


def _grow(config: TrainConfig, default: TrainConfig, is_textured: bool) -> str:
    larger = {"steps": max(2 * config.steps, default.steps)}
    if not config.init:  # a run that starts from another has that one's shape
        larger["model.width"] = min(max(2 * config.model.width, default.model.width), RANGES["model.width"][1])
        larger["model.depth"] = max(config.model.depth, default.model.depth)
        if is_textured:
            larger["texture.channels"] = MAX_CHANNELS

    in_force = flatten(dataclasses.asdict(dataclasses.replace(config, bsdf={})))
    settings = " ".join(f"{key}={value}" for key, value in larger.items() if value != in_force[key])
    if is_textured and config.texture.resolution is not None:
        return f"Try a larger fit: {settings}, or a higher texture.resolution."
    return f"Try a larger fit: {settings}."
