"""The schema of the trainer's settings, and their limits. The defaults are in conf/."""

import dataclasses
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pipeline.errors import PipelineError, did_you_mean

_PACKAGE = Path(__file__).resolve().parent
# A wheel has the configs inside the package; a checkout has them beside it.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

MATERIAL_SUFFIXES = (".xml", ".yaml", ".yml", ".json", ".bsdf", ".binary")
MAX_LAUNCH_SAMPLES = 2**23  # about 1 GB of inputs and targets
MAX_ACTIVATIONS = 2**30  # batch_size × width × depth


@dataclass
class ModelConfig:
    width: int = MISSING
    depth: int = MISSING


@dataclass
class OptimizerConfig:
    name: str = MISSING
    lr: float = MISSING
    beta1: float = MISSING
    beta2: float = MISSING
    schedule: str = MISSING
    warmup_steps: int = MISSING
    refresh_interval: int = MISSING


@dataclass
class SamplingConfig:
    steps_per_launch: int | str = MISSING
    uv: list[float] | None = None


@dataclass
class TrainConfig:
    bsdf: dict[str, Any] = field(default_factory=dict)
    variant: str = MISSING
    engine: str = MISSING
    compile_mode: str = MISSING
    precision: str = MISSING
    threads: int | str = MISSING
    workload: str = MISSING
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: str = MISSING
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    steps: int = MISSING
    batch_size: int = MISSING
    seed: int = MISSING
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    log_interval: int = MISSING
    checkpoint_interval: int = MISSING
    resume: str | None = None
    profile: bool = MISSING


CHOICES = {
    "engine": ("auto", "eager", "compiled", "fused"),
    "compile_mode": ("default", "reduce-overhead", "max-autotune"),
    "precision": ("float32", "tf32"),
    "workload": ("full", "slice"),
    "loss": ("log_l1", "relative_l2", "mse", "l1", "smooth_l1"),
    "optimizer.name": ("adam", "soap"),
    "optimizer.schedule": ("linear", "cosine", "constant"),
}
RANGES = {
    "threads": (1, 256),
    "model.width": (1, 1024),
    "model.depth": (1, 16),
    "optimizer.warmup_steps": (0, 10**9),
    "optimizer.refresh_interval": (1, 10**9),
    "steps": (1, 10**9),
    "batch_size": (1, 2**22),
    "seed": (0, 2**63 - 1),
    "sampling.steps_per_launch": (1, 2**16),
    "log_interval": (1, 10**9),
    "checkpoint_interval": (0, 10**9),
}
PATH_KEYS = ("resume",)  # OmegaConf would read a `${` in these as an interpolation
MAY_BE_AUTO = ("threads", "sampling.steps_per_launch")


def require_choice(key: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise PipelineError(f"{key}={value} is not known. Use one of: {', '.join(choices)}.")


def require_range(key: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int) or not low <= value <= high:
        auto = ", or auto" if key in MAY_BE_AUTO else ""
        raise PipelineError(f"{key}={value} is out of range. Use a whole number from {low} to {high:,}{auto}.")


def thread_count(threads: int | str) -> int | None:
    """The `threads` setting of any command; None for `auto`."""
    if threads == "auto":
        return None
    require_range("threads", threads, *RANGES["threads"])
    return int(threads)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings, under dotted keys."""
    flat = {}
    for key, value in settings.items():
        flat.update(flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value})
    return flat


def validate(config: TrainConfig) -> None:
    def value_of(key: str) -> Any:
        group, _, name = key.rpartition(".")
        return getattr(getattr(config, group) if group else config, name)

    for key, choices in CHOICES.items():
        require_choice(key, value_of(key), choices)
    for key, (low, high) in RANGES.items():
        if not (key in MAY_BE_AUTO and value_of(key) == "auto"):
            require_range(key, value_of(key), low, high)

    if not 0 < config.optimizer.lr < math.inf:
        raise PipelineError(f"optimizer.lr={config.optimizer.lr} is out of range. Use a finite number above 0.")
    for key in ("optimizer.beta1", "optimizer.beta2"):
        if not 0 <= value_of(key) < 1:
            raise PipelineError(f"{key}={value_of(key)} is out of range. Use a number from 0 to below 1.")
    uv = config.sampling.uv
    if uv is not None and (len(uv) != 2 or not all(isinstance(x, float) and math.isfinite(x) for x in uv)):
        raise PipelineError(f"sampling.uv={uv} is not a point. Give two finite numbers, as in sampling.uv=[0.5,0.5].")

    per_launch = config.sampling.steps_per_launch
    if isinstance(per_launch, int) and per_launch * config.batch_size > MAX_LAUNCH_SAMPLES:
        raise PipelineError(
            f"sampling.steps_per_launch × batch_size is {per_launch * config.batch_size:,} samples, "
            f"and the limit for one launch is {MAX_LAUNCH_SAMPLES:,}. Lower either."
        )
    if config.batch_size * config.model.width * config.model.depth > MAX_ACTIVATIONS:
        raise PipelineError(
            f"batch_size × model.width × model.depth is past the limit of {MAX_ACTIVATIONS:,}. Lower one of them."
        )


def _setting_error(error: OmegaConfBaseException) -> PipelineError:
    key = str(error.full_key or "")
    known = flatten(cast(dict[str, Any], OmegaConf.to_container(OmegaConf.structured(TrainConfig))))
    hint = "" if key in known else did_you_mean(key, known)
    return PipelineError(f"{key}: {str(error).splitlines()[0].rstrip('.')}.{hint}")


def to_dataclass(composed: DictConfig) -> Any:
    """Hydra's result as its schema's dataclass. Keys added with `+` that the schema lacks are an error."""
    try:
        OmegaConf.merge(OmegaConf.structured(OmegaConf.get_type(composed)), OmegaConf.to_container(composed))
        return OmegaConf.to_object(composed)
    except OmegaConfBaseException as error:
        raise _setting_error(error) from None


def presets(group: str) -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in (CONF_DIR / group).glob("*.yaml")))


def load_preset(group: str, name: str) -> dict[str, Any]:
    require_choice(group, name, presets(group))
    return _read(CONF_DIR / group / f"{name}.yaml")


def material_setting(material: Any) -> Any:
    """A preset's name or a path, as the `bsdf` setting. Anything else is returned as it is."""
    material = without_omegaconf(material)
    if isinstance(material, str) and (
        material in presets("bsdf") or (material.isidentifier() and not Path(material).exists())
    ):
        return load_preset("bsdf", material)
    return {"type": "file", "path": os.fspath(material)} if isinstance(material, str | os.PathLike) else material


def _read(path: Path) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(path)))


def _plain(value: Any) -> Any:
    """OmegaConf takes neither tuples nor NumPy's numbers and arrays."""
    if isinstance(value := without_omegaconf(value), list | tuple):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def with_settings(*layers: Mapping[str, Any]) -> TrainConfig:
    """A config from layers of nested or dotted settings; later layers win."""
    merged, paths = OmegaConf.structured(TrainConfig), {}
    try:
        for layer in layers:
            for key, value in flatten(layer).items():
                if key in PATH_KEYS and isinstance(value, str):
                    paths[key] = value
                else:
                    OmegaConf.update(merged, key, _plain(value))
    except OmegaConfBaseException as error:
        raise _setting_error(error) from None
    return dataclasses.replace(to_dataclass(merged), **paths)


def without_omegaconf(value: Any) -> Any:
    """A value from the caller's own Hydra application, in plain dictionaries and lists."""
    if OmegaConf.is_config(value):
        try:
            return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException as error:
            raise PipelineError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    return value


def compose(settings: Mapping[str, Any]) -> TrainConfig:
    """What the command line makes of the same settings.

    This leaves Hydra's global state alone, so it also works inside the caller's own Hydra application.
    """

    def default_optimizer(layer: dict[str, Any]) -> list[str]:
        entries = [entry for entry in layer.pop("defaults", []) if isinstance(entry, dict)]
        return [name for entry in entries for group, name in entry.items() if group.endswith("optimizer")]

    settings = dict(settings)
    base = _read(CONF_DIR / "train.yaml")
    del base["hydra"]
    experiment = settings.pop("experiment", None)
    overlay = load_preset("experiment", experiment) if experiment else {}

    optimizers = default_optimizer(base) + default_optimizer(overlay)
    if isinstance(settings.get("optimizer"), str):
        optimizers.append(settings.pop("optimizer"))
    elif "optimizer.name" in flatten(settings):
        optimizers.append(flatten(settings)["optimizer.name"])
    return with_settings(base, {"optimizer": load_preset("optimizer", optimizers[-1])}, overlay, settings)
