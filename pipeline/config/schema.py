"""The types of the trainer's settings. The defaults are in conf/.

A value given here is what a stored run that lacks the key means by it, so it never changes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING


@dataclass
class ModelConfig:
    width: int = MISSING
    depth: int = MISSING
    activation: str = "relu"
    inputs: str = "features"
    horizon: float = 0.0
    _target_: str | None = None  # the user's own, by its dotted name
    arguments: dict[str, Any] = field(default_factory=dict)  # for it: the keys that are none of ours


@dataclass
class OptimizerConfig:
    name: str = MISSING
    lr: float = MISSING
    beta1: float = MISSING
    beta2: float = MISSING
    schedule: str = MISSING
    warmup_steps: int = MISSING
    refresh_interval: int = MISSING
    table_lr: float | None = None  # Without one, a user's tables train as any other weights do.
    _target_: str | None = None  # the user's own, by its dotted name
    arguments: dict[str, Any] = field(default_factory=dict)  # for it: the keys that are none of ours


@dataclass
class SamplingConfig:
    steps_per_launch: int | str = MISSING
    uv: list[float] | None = None
    held_out: float = 0.1
    reuse: int = 1
    exposure: float = 1.0
    repeats: int | None = None


@dataclass
class TextureConfig:
    channels: int = 8
    resolution: int | None = None
    uv_size: float | None = None
    latents: str = "auto"  # A run that is resumed learns them only if its checkpoint did.
    focus: float = 0.0
    stratified: bool = False


@dataclass
class EncoderConfig:
    _target_: str | None = None  # the user's own, by its dotted name
    arguments: dict[str, Any] = field(default_factory=dict)  # for it: the keys that are none of ours


@dataclass
class StopConfig:
    smape: float | None = None
    seconds: float | None = None


@dataclass
class GoalConfig:
    psnr: float = 50.0
    albedo_error: float = 0.01
    slack: float = 1.5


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
    loss_guard: bool = False
    init: str | None = None
    stop: StopConfig = field(default_factory=StopConfig)
    texture: TextureConfig = field(default_factory=TextureConfig)
    vary: dict[str, Any] = field(default_factory=dict)
    code_length: int = 8
    allow_black: bool = False
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    size: str | None = None
    goal: GoalConfig = field(default_factory=GoalConfig)
    lobes: str = "all"
    calibrate: bool = False
    applies_to: list[str] | None = None


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Put nested settings under dotted keys: {"model": {"width": 8}} becomes {"model.width": 8}."""
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat
