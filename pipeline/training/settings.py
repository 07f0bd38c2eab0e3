"""Resolving a run's settings. It happens once, here, after the material has been probed.

Each of these overrides the ones before it:

1. the defaults in conf/train.yaml;
2. the material's recipes in conf/recipe/;
3. the shape of the network that `init` names, and the learning rate for a network of the user's own;
4. whatever the user has set: on the command line, as a keyword, in an experiment or in a config file of their own.

A resumed run skips all four, since it has its settings already. Last, `auto` becomes a number.
"""

import dataclasses
from dataclasses import dataclass

from pipeline.config import Settings, TrainConfig, flatten, validate
from pipeline.config.schema import EncoderConfig
from pipeline.errors import PipelineError
from pipeline.files import absolute
from pipeline.kinds.choice import kind_of
from pipeline.materials.material import Material
from pipeline.runtime import device_of
from pipeline.sampling.stream import auto_steps_per_launch
from pipeline.training.initial_model import model_of_init
from pipeline.training.own_parts import layer_of_own_network, with_shared_keys
from pipeline.training_engines.state import Own


@dataclass(frozen=True)
class Request:
    """What the user has asked for.

    Attributes:
        material: A material from Python, in place of `config.bsdf`.
        own: A network, loss or optimizer from Python, in place of importing what the config names.
        is_resolved: Whether the settings are final already, as those of a resumed run are.
    """

    settings: Settings
    material: object = None
    own: Own | None = None
    is_resolved: bool = False

    @property
    def config(self) -> TrainConfig:
        return self.settings.config

    def _layered(self, recipes: list[str], material: Material) -> TrainConfig:
        settings = self.settings
        of_init = _layer_of_init(settings, material)
        config = settings.over(settings.recipe(recipes), of_init, layer_of_own_network(settings))
        config = with_shared_keys(config, settings.chosen, self.own)
        config = _with_warmup_to_suit(config, least=settings.config.optimizer.warmup_steps)
        if config.init:
            config = dataclasses.replace(config, init=str(absolute(config.init)))
        validate(config)
        if config.size is None and not config.calibrate and any(key.startswith("goal.") for key in settings.chosen):
            raise PipelineError("goal is what size=auto aims for. Add size=auto, or leave out goal.")
        return config

    def resolve(self, material: Material, variant: str) -> TrainConfig:
        """Return the config that repeats this run from any folder, on any device."""
        device = device_of(variant)
        kind = kind_of(material, self.config)
        config = self.config if self.is_resolved else self._layered(kind.recipes(device), material)
        if config.size == "auto" and not material.traits.is_smooth:  # Its network is never run.
            config = dataclasses.replace(config, size="fixed")

        # A method that also applies to a uniform material works without its latents there.
        if kind.subject == "uniform" and "uniform" in (config.applies_to or ()):
            texture = dataclasses.replace(config.texture, latents="auto")
            config = dataclasses.replace(config, texture=texture, encoder=EncoderConfig())

        sampling = config.sampling
        if sampling.steps_per_launch == "auto":
            count = min(auto_steps_per_launch(config.batch_size, device, kind.steps_per_launch[device]), config.steps)
            sampling = dataclasses.replace(sampling, steps_per_launch=max(count, 1))
        return dataclasses.replace(config, bsdf=material.source, sampling=sampling, resume=None)


def _with_warmup_to_suit(config: TrainConfig, least: int) -> TrainConfig:
    """Cut a recipe's long warm-up to a tenth of a short run, which would otherwise never reach its rate."""
    warmup = min(config.optimizer.warmup_steps, max(config.steps // 10, least))
    return dataclasses.replace(config, optimizer=dataclasses.replace(config.optimizer, warmup_steps=warmup))


def _layer_of_init(settings: Settings, material: Material) -> dict[str, object]:
    """Return the shape of the network that `init` names, and the bytes in a texel that it reads."""
    config = settings.config
    if not config.init:
        return {}
    path = absolute(config.init)
    is_own_network = bool(config.model._target_)
    model = model_of_init(config, material)

    shape: dict[str, object] = {"horizon": model.encoding.horizon}
    if not is_own_network and (stages := model.graph.stages):
        shape |= {"width": stages[0].block.outputs, "depth": len(stages) - 1, "activation": stages[0].activation}
    for key, value in shape.items():
        if f"model.{key}" in settings.chosen and getattr(config.model, key) != value:
            raise PipelineError(f"init={path} has model.{key}={value}. Leave out the other value, or init.")

    layer = flatten({"model": shape})
    if texture := model.encoding.latents.texture:
        layer["texture.channels"] = len(texture.scale)
    return layer
