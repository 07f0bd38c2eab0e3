"""Resolving a run's settings. It happens once, here, after the material has been probed.

Each of these overrides the ones before it:

1. the defaults in conf/train.yaml;
2. the material's recipes in conf/recipe/;
3. the shape of the network that `init` names, and the learning rate for a network of the user's own;
4. whatever the user has set.

A resumed run skips all four, since it has its settings already. Last, `auto` becomes a number.
"""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

from pipeline.config import GoalConfig, TrainConfig, replaced, validate, with_recipe
from pipeline.engines.state import Own
from pipeline.errors import PipelineError
from pipeline.files import absolute
from pipeline.model.model_file import read_model
from pipeline.runtime import device_of
from pipeline.sampling.source import Source
from pipeline.sampling.stream import auto_steps_per_launch
from pipeline.training.own_parts import with_shared_keys


@dataclass(frozen=True)
class Request:
    """What the user has asked for.

    Attributes:
        config: The settings, with the defaults in place of those that the user has left alone.
        explicit: The dotted keys that the user has set, or None if the run is resumed.
        material: A material from Python, in place of `config.bsdf`.
        own: A network, loss or optimizer from Python, in place of importing what the config names.
    """

    config: TrainConfig
    explicit: Collection[str] | None
    material: object = None
    own: Own | None = None

    def resolve(self, source: Source, variant: str) -> TrainConfig:
        """Return the config that repeats this run from any folder, on any device."""
        config = self.config
        device = device_of(variant)
        if self.explicit is not None:
            config = with_shared_keys(config, self.explicit, self.own)
            config = with_initial_shape(config, self.explicit)
            config = with_recipe(config, source.recipes(device), self.explicit)  # It keeps what the lines above set.
            config = with_initial_channels(config, self.explicit)
            validate(config)
            if config.size is None and config.goal != GoalConfig():
                raise PipelineError("goal is what size=auto aims for. Add size=auto, or leave out goal.")
        if config.size == "auto" and not source.material.traits.is_smooth:  # Its network is never run.
            config = dataclasses.replace(config, size="fixed")

        sampling = config.sampling
        if sampling.steps_per_launch == "auto":
            count = min(auto_steps_per_launch(config.batch_size, device, source), config.steps)
            sampling = dataclasses.replace(sampling, steps_per_launch=count)
        return dataclasses.replace(config, bsdf=source.material.source, sampling=sampling, resume=None)


def with_initial_shape(config: TrainConfig, explicit: Collection[str]) -> TrainConfig:
    """Return the config with the width, depth, activation and horizon of the network that `init` names."""
    if not config.init:
        return config
    path = str(absolute(config.init))
    is_own_network = bool(config.model._target_)
    model = read_model(path, may_be_uncaptured=is_own_network)

    shape: dict[str, object] = {"horizon": model.encoding.horizon}
    if not is_own_network and (stages := model.graph.stages):
        shape |= {"width": stages[0].block.outputs, "depth": len(stages) - 1, "activation": stages[0].activation}
    for key, value in shape.items():
        if f"model.{key}" in explicit and getattr(config.model, key) != value:
            raise PipelineError(f"init={path} has model.{key}={value}. Leave out the other value, or init.")
    return dataclasses.replace(config, init=path, model=dataclasses.replace(config.model, **shape))  # type: ignore[arg-type]


def with_initial_channels(config: TrainConfig, explicit: Collection[str]) -> TrainConfig:
    """Return the config with as many bytes in a texel as the network that `init` names reads."""
    if not config.init or "texture.channels" in explicit:
        return config
    texture = read_model(config.init, may_be_uncaptured=bool(config.model._target_)).encoding.latents.texture
    return replaced(config, {"texture.channels": len(texture.scale)}) if texture else config
