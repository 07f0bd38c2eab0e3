"""The user's settings, as a layer of their own: over a material's recipes, which lie over the defaults."""

import copy
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pipeline.config.composition import load_preset, presets, replaced, with_settings
from pipeline.config.limits import require_choice
from pipeline.config.schema import TrainConfig, flatten

if TYPE_CHECKING:
    from pipeline.config.hydra_files import ConfigFile

OPTIMIZER_OF_RECIPES = "soap"  # Their learning rates suit no other.
SHAPE_KEYS = ("model.width", "model.depth", "model.activation", "model.horizon")


@dataclass(frozen=True)
class Settings:
    """What the user has asked for, from the command line or from Python.

    Attributes:
        config: The user's values, with the defaults in place of all others.
        chosen: The dotted keys of the user's values, wherever they were given. A value that equals its default is one.
        typed: The keys and groups on the command line, or among the keywords. Only these can change a resumed run.
    """

    config: TrainConfig
    chosen: frozenset[str] = frozenset()
    typed: frozenset[str] = frozenset()

    @classmethod
    def of(cls, config: TrainConfig, files: Iterable["ConfigFile"], typed: Iterable[str]) -> "Settings":
        """Return the settings of a config that was composed of these files and these typed keys."""
        typed = frozenset(typed)
        chosen = {key for file in files if file.is_the_users for key in file.values}
        chosen |= {"optimizer.name" if key == "optimizer" else key for key in typed}
        return cls(config, frozenset(chosen), typed)

    def also(self, values: Mapping[str, Any]) -> "Settings":
        """Return the settings as if the user had typed these dotted ones too."""
        return Settings(replaced(self.config, values), self.chosen.union(values), self.typed.union(values))

    def over(self, *layers: Mapping[str, Any]) -> TrainConfig:
        """Return the user's values over these layers of dotted settings, over the defaults. Later layers win."""
        values = {key: value for layer in layers for key, value in layer.items() if key not in self.chosen}
        return replaced(self.config, values)

    def recipe(self, names: Iterable[str]) -> dict[str, Any]:
        """Merge these files of conf/recipe/, the last on top, without what does not suit the user's choices."""
        config = self.config
        unsuited: list[str] = []
        if config.optimizer.name != OPTIMIZER_OF_RECIPES or config.optimizer._target_ or config.model._target_:
            unsuited.append("optimizer.lr")
        if config.init or config.model._target_:
            unsuited += SHAPE_KEYS
        if not config.steps:  # The model that `init` names is scored as it is.
            unsuited.append("calibrate")
        layers = (flatten(load_preset("recipe", name)) for name in names)
        return {key: value for layer in layers for key, value in layer.items() if key not in unsuited}


@functools.cache
def _files_of_train(*groups: str) -> list["ConfigFile"]:
    from pipeline.config.hydra_files import config_files  # A program that only renders should not wait for Hydra.

    return config_files("train", groups)


def settings_from(keywords: Mapping[str, Any]) -> Settings:
    """Return what the command line would make of the same settings, which may be nested or dotted."""
    values = dict(keywords)
    groups = {"experiment": values.pop("experiment", None)}
    # Naming an optimizer chooses its whole preset.
    is_preset = isinstance(values.get("optimizer"), str)
    groups["optimizer"] = values.pop("optimizer") if is_preset else flatten(values).get("optimizer.name")
    groups = {group: option for group, option in groups.items() if option}
    for group, option in groups.items():
        require_choice(group, str(option), presets(group))

    files = _files_of_train(*(f"{group}={option}" for group, option in groups.items()))
    # Python gives its material apart from the settings.
    layers = ({key: value for key, value in file.values.items() if not key.startswith("bsdf.")} for file in files)
    return Settings.of(with_settings(*layers, values), files, flatten(keywords))


def compose(keywords: Mapping[str, Any]) -> TrainConfig:
    """Return these settings over the defaults."""
    return settings_from(keywords).config


@functools.cache
def _no_settings() -> Settings:
    return settings_from({})


def defaults(recipes: Iterable[str] = ()) -> TrainConfig:
    """Return the config of a user who sets nothing, for a material with these recipes."""
    settings = copy.deepcopy(_no_settings())  # The caller may change its config.
    return settings.over(settings.recipe(recipes))
