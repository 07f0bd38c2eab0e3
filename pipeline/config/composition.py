"""From presets and settings to a config, for the command line and for Python alike."""

import dataclasses
import functools
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from pipeline.config.limits import require_choice
from pipeline.config.schema import ModelConfig, OptimizerConfig, TrainConfig, flatten
from pipeline.errors import PipelineError, did_you_mean

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the configs inside the package; a checkout has them beside it.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

TABLE_SUFFIXES = (".npz", ".csv")
MATERIAL_SUFFIXES = (".xml", ".yaml", ".yml", ".json", ".bsdf", ".binary", ".h5", ".zip", *TABLE_SUFFIXES)
PATH_KEYS = ("resume", "init")  # OmegaConf would read a `${` in these as an interpolation
# The groups that take a `_target_`, and their own keys. Any other key is an argument of the target.
OPEN_GROUPS = {
    name: {entry.name for entry in dataclasses.fields(schema)}
    for name, schema in (("model", ModelConfig), ("optimizer", OptimizerConfig))
}


def _setting_error(error: OmegaConfBaseException) -> PipelineError:
    key = str(error.full_key or "")
    known = flatten(cast(dict[str, Any], OmegaConf.to_container(OmegaConf.structured(TrainConfig))))
    hint = "" if key in known else did_you_mean(key, known)
    return PipelineError(f"{key}: {str(error).splitlines()[0].rstrip('.')}.{hint}")


def stored_key(key: str) -> str:
    """Where a config keeps the setting that the user calls `key`."""
    group, _, name = key.partition(".")
    is_argument = name and group in OPEN_GROUPS and name.partition(".")[0] not in OPEN_GROUPS[group]
    return f"{group}.arguments.{name}" if is_argument else key


def open_schema(schema: type) -> DictConfig:
    """A schema for Hydra, in which a YAML file may give a user's class its arguments. `to_dataclass` finds typos."""
    node = OmegaConf.structured(schema)
    for entry in dataclasses.fields(schema):
        if entry.type in (ModelConfig, OptimizerConfig):
            OmegaConf.set_struct(node[entry.name], False)
    return node


def _gather_arguments(composed: DictConfig) -> None:
    for name, own_keys in OPEN_GROUPS.items():
        if (group := composed.get(name)) and group.get("_target_"):
            with open_dict(group):
                for key in [key for key in group if key not in own_keys]:
                    group.arguments[key] = group[key]
                    del group[key]


def to_dataclass(composed: DictConfig) -> Any:
    """Hydra's result as its schema's dataclass. Keys added with `+` that the schema lacks are an error."""
    try:
        _gather_arguments(composed)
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
                    OmegaConf.update(
                        merged, key, _plain(value), force_add=stored_key(key) != key or key.startswith("vary.")
                    )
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


def with_recipe(config: TrainConfig, kinds: Iterable[str], explicit: Collection[str]) -> TrainConfig:
    """With the defaults of these files in conf/recipe/, the last on top, for whatever the user has left alone."""
    default, now = (flatten(dataclasses.asdict(x)) for x in (defaults(), dataclasses.replace(config, bsdf={})))
    taken = set(explicit)
    if config.optimizer.name != default["optimizer.name"]:
        taken.add("optimizer.lr")
    if config.init or config.model._target_:
        taken |= {"model.width", "model.depth", "model.activation", "model.horizon"}
    if config.model._target_ or config.optimizer._target_:
        taken.add("optimizer.lr")
    recipe = {key: value for kind in kinds for key, value in flatten(load_preset("recipe", kind)).items()}
    return replaced(
        config, {key: value for key, value in recipe.items() if key not in taken and now[key] == default[key]}
    )


def replaced(config: TrainConfig, settings: Mapping[str, Any]) -> TrainConfig:
    """With these dotted settings of our own, which need no checking."""
    for key, value in settings.items():
        group, _, name = key.rpartition(".")
        changed = {group: dataclasses.replace(getattr(config, group), **{name: value})} if group else {name: value}
        config = dataclasses.replace(config, **changed)
    return config


@functools.cache
def defaults() -> TrainConfig:
    """To read, and never to change."""
    return compose({})
