"""What to try after a poor fit. A hint names only changes, and its defaults are those of the material's recipe."""

import dataclasses
from collections.abc import Mapping

from pipeline.config import RANGES, TrainConfig, flatten
from pipeline.quality.metrics import Metrics

SHORT_RUN_FRACTION = 0.25  # of the default recipe's samples
RATES_TO_SWEEP = (0.0003, 0.001, 0.003, 0.01)
SPARE_PSNR = 5.0  # in dB over the goal of size=auto
SMALL_NETWORK = 1000  # weights. With fewer, the network is a small part of a render's time.


def size_hint(config: TrainConfig, metrics: Metrics, weights: int, spare_psnr: float = SPARE_PSNR) -> str | None:
    """Suggest `size=auto` after a good fit that is larger than it needs to be."""
    may_be_sized = config.size is None and not (config.model._target_ or config.init)
    psnr = metrics.psnr_worst or metrics.psnr
    is_ample = psnr and psnr >= config.goal.psnr + spare_psnr and metrics.verdict == "good"
    if may_be_sized and is_ample and weights > SMALL_NETWORK:
        return "A much smaller network would probably do, and render faster: try size=auto."
    return None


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


def return_to_default(config: TrainConfig, default: TrainConfig) -> str | None:
    """Name the first way in which the run falls short of its default settings, if there is one."""
    if config.steps * config.batch_size < SHORT_RUN_FRACTION * default.steps * default.batch_size:
        return _train_for_longer(config, default)
    if config.model._target_:
        rates = ",".join(str(rate) for rate in RATES_TO_SWEEP if rate != config.optimizer.lr)
        return f"For a network of your own, sweep the rate first: -m optimizer.lr={rates}."
    if config.loss != default.loss:
        return f"Try loss={default.loss}, which weighs dark and bright directions alike."
    if config.optimizer._target_ or config.optimizer.name != default.optimizer.name:
        return f"Try the default optimizer, {default.optimizer.name}, at its default rate."
    if config.optimizer.lr != default.optimizer.lr:
        return f"Try optimizer.lr={default.optimizer.lr}, the default for this material."
    if config.model.inputs != default.model.inputs:
        return f"Try model.inputs={default.model.inputs}, which helps the network to find narrow lobes."
    return None


def larger_settings(config: TrainConfig, default: TrainConfig, of_latents: Mapping[str, int] | None = None) -> str:
    """Return the settings for more of everything, as they are typed. Those that are in force are left out."""
    larger = {"steps": max(2 * config.steps, default.steps)}
    if not config.init:  # a run that starts from another has that one's shape
        larger["model.width"] = min(max(2 * config.model.width, default.model.width), RANGES["model.width"][1])
        larger["model.depth"] = max(config.model.depth, default.model.depth)
        larger |= of_latents or {}

    in_force = flatten(dataclasses.asdict(dataclasses.replace(config, bsdf={})))
    return " ".join(f"{key}={value}" for key, value in larger.items() if value != in_force[key])
