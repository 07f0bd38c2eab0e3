"""The values that each setting may take, and the checks that refuse any other."""

import math
import operator
from typing import Any

from pipeline.config.schema import TrainConfig
from pipeline.errors import PipelineError

MAX_LAUNCH_SAMPLES = 2**23  # about 1 GB of inputs and targets
MAX_REPEATS = 256  # Each one adds a copy of the reference's code to the sampling kernel.
MAX_ACTIVATIONS = 2**30  # batch_size × width × depth

CHOICES = {
    "engine": ("auto", "eager", "compiled", "fused"),
    "compile_mode": ("default", "reduce-overhead", "max-autotune"),
    "precision": ("float32", "tf32"),
    "workload": ("full", "slice"),
    "model.activation": ("relu", "smelu"),
    "model.inputs": ("features", "few", "fibre", "directions", "rusinkiewicz", "none"),
    "lobes": ("all", "few"),
    "loss": ("log_l1", "relative_l2", "mse", "l1", "smooth_l1", "unbiased", "by_level"),
    "texture.latents": ("auto", "baked", "learned", "none"),
    "optimizer.name": ("adam", "soap"),
    "optimizer.schedule": ("linear", "cosine", "constant"),
}
RAY_LOSS = "contrastive"  # It compares no values, so it is no choice: a reference that only scatters needs it.
SUBJECTS = ("uniform", "textured", "patch", "family", "collection")  # what `applies_to` may list
PIXEL_LOSS = "by_pixel"  # Likewise, photographs of an object need this one.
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
    "sampling.reuse": (1, 1024),
    "code_length": (1, 64),
    "log_interval": (1, 10**9),
    "checkpoint_interval": (0, 10**9),
}
MAY_BE_AUTO = ("threads", "sampling.steps_per_launch")


def require_choice(key: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise PipelineError(f"{key}={value} is not known. Use one of: {', '.join(choices)}.")


def require_range(key: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int) or not low <= value <= high:
        auto = ", or auto" if key in MAY_BE_AUTO else ""
        raise PipelineError(f"{key}={value} is out of range. Use a whole number from {low} to {high:,}{auto}.")


def thread_count(threads: int | str) -> int | None:
    """Check the `threads` setting of any command, and return its number, or None for `auto`."""
    if threads == "auto":
        return None
    require_range("threads", threads, *RANGES["threads"])
    return int(threads)


def has_own_loss(config: TrainConfig) -> bool:
    """Tell whether the loss is the user's function, which goes by a dotted name."""
    return "." in config.loss


def own_parts(config: TrainConfig) -> list[str]:
    """List which of the network, the loss and the optimizer are the user's."""
    parts = {"network": config.model._target_, "loss": has_own_loss(config), "optimizer": config.optimizer._target_}
    return [name for name, is_own in parts.items() if is_own]


def _value_of(config: TrainConfig, key: str) -> Any:
    return operator.attrgetter(key)(config)


def validate(config: TrainConfig) -> None:
    """Refuse the first setting that is out of range, by its name."""
    _check_choices_and_counts(config)
    _check_numbers(config)
    _check_own_parts(config)
    _check_memory(config)


def _check_choices_and_counts(config: TrainConfig) -> None:
    for key, choices in CHOICES.items():
        if not (key == "loss" and (has_own_loss(config) or config.loss in (RAY_LOSS, PIXEL_LOSS))):
            require_choice(key, _value_of(config, key), choices)
    if config.size is not None:
        require_choice("size", config.size, ("auto", "fixed"))
    for subject in config.applies_to or ():
        require_choice("applies_to", subject, SUBJECTS)
    for key, (low, high) in RANGES.items():
        value = _value_of(config, key)
        if (key, value) == ("steps", 0):
            if not config.init:
                raise PipelineError("steps=0 is out of range without init. It scores the model that init names.")
        elif not (key in MAY_BE_AUTO and value == "auto"):
            require_range(key, value, low, high)


def _check_numbers(config: TrainConfig) -> None:
    if config.sampling.repeats is not None:
        require_range("sampling.repeats", config.sampling.repeats, 1, MAX_REPEATS)
    if not 0 < config.optimizer.lr < math.inf:
        raise PipelineError(f"optimizer.lr={config.optimizer.lr} is out of range. Use a finite number above 0.")
    for key in ("optimizer.beta1", "optimizer.beta2"):
        value = _value_of(config, key)
        if not 0 <= value < 1:
            raise PipelineError(f"{key}={value} is out of range. Use a number from 0 to below 1.")
    positive = ("stop.smape", "stop.seconds", "texture.uv_size", "sampling.exposure", "goal.psnr", "goal.albedo_error")
    for key in (*positive, "optimizer.table_lr"):
        value = _value_of(config, key)
        if value is not None and not 0 < value < math.inf:
            raise PipelineError(f"{key}={value} is out of range. Use a finite number above 0.")
    if not 0 <= config.goal.slack < math.inf:
        raise PipelineError(f"goal.slack={config.goal.slack} is out of range. Use a finite number of dB, from 0.")
    if not 0 <= config.model.horizon <= 1:
        raise PipelineError(f"model.horizon={config.model.horizon} is out of range. Use a number from 0 to 1.")
    if not 0 < config.sampling.held_out < 1:
        raise PipelineError(f"sampling.held_out={config.sampling.held_out} is out of range. Use a share, such as 0.1.")
    if config.texture.channels not in (4, 8, 12, 16):
        raise PipelineError(f"texture.channels={config.texture.channels} is out of range. Use 4, 8, 12 or 16.")
    if not 0 <= config.texture.focus < 1:
        raise PipelineError(f"texture.focus={config.texture.focus} is out of range. Use a fraction from 0 to under 1.")
    if config.texture.resolution is not None:
        require_range("texture.resolution", config.texture.resolution, 1, 2**14)
    uv = config.sampling.uv
    if uv is not None and (len(uv) != 2 or not all(isinstance(x, float) and math.isfinite(x) for x in uv)):
        raise PipelineError(f"sampling.uv={uv} is not a point. Give two finite numbers, as in sampling.uv=[0.5,0.5].")


def _check_own_parts(config: TrainConfig) -> None:
    latents = config.texture.latents
    if config.encoder._target_ and latents in ("baked", "none"):
        raise PipelineError(f"An encoder is trained with the network, so it cannot go with texture.latents={latents}.")
    if config.optimizer.table_lr and (config.optimizer._target_ or not config.model._target_):
        raise PipelineError(
            "optimizer.table_lr is for the tables in a network of your own, under our optimizers. Leave it out."
        )


def _check_memory(config: TrainConfig) -> None:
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
