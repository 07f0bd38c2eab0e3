"""The trainer's settings: their types, their limits, and composing them."""

from pipeline.config.composition import (
    CONF_DIR,
    load_preset,
    material_setting,
    open_schema,
    presets,
    replaced,
    stored_key,
    to_dataclass,
    with_settings,
    without_omegaconf,
)
from pipeline.config.layers import OPTIMIZER_OF_RECIPES, Settings, compose, defaults, settings_from
from pipeline.config.limits import (
    CHOICES,
    RANGES,
    has_own_loss,
    own_parts,
    require_choice,
    require_range,
    thread_count,
    validate,
)
from pipeline.config.schema import (
    GoalConfig,
    ModelConfig,
    OptimizerConfig,
    TextureConfig,
    TrainConfig,
    flatten,
)
