"""Turns presets, dictionaries and what Hydra has composed into a typed config."""

import copy
import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from pipeline.config.limits import require_choice
from pipeline.config.schema import EncoderConfig, ModelConfig, OptimizerConfig, TrainConfig, flatten
from pipeline.errors import PipelineError, did_you_mean

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the configs inside the package; a checkout has them beside it.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

PATH_KEYS = ("resume", "init")  # OmegaConf would read a `${` in these as an interpolation
# The groups that take a `_target_`, and their own keys. Any other key is an argument of the target.
OPEN_GROUPS = {
    name: {entry.name for entry in dataclasses.fields(schema)}
    for name, schema in (("model", ModelConfig), ("optimizer", OptimizerConfig), ("encoder", EncoderConfig))
}


@functools.cache
def _defaults_of(schema: type) -> DictConfig:
    """Return a schema as a config, which must not be changed. Copying it is much quicker than making it again."""
    return OmegaConf.structured(schema)


def _setting_error(schema: type, key: str, problem: object) -> PipelineError:
    known = flatten(cast(dict[str, Any], OmegaConf.to_container(_defaults_of(schema))))
    hint = "" if key in known else did_you_mean(key, known)
    return PipelineError(f"{key}: {str(problem).splitlines()[0].rstrip('.')}.{hint}")


def _unknown_keys(schema: type, group: DictConfig) -> Iterator[str]:
    """Yield the dotted keys that the schema lacks."""
    types = {entry.name: cast(type, entry.type) for entry in dataclasses.fields(schema)}
    for key, value in group.items_ex(resolve=False):
        if key not in types:
            yield str(key)
        elif dataclasses.is_dataclass(types[key]) and isinstance(value, DictConfig):
            yield from (f"{key}.{inner}" for inner in _unknown_keys(types[key], value))


def stored_key(key: str) -> str:
    """Return where a config keeps the setting that the user calls `key`: model.omega is model.arguments.omega."""
    group, _, name = key.partition(".")
    is_argument = name and group in OPEN_GROUPS and name.partition(".")[0] not in OPEN_GROUPS[group]
    return f"{group}.arguments.{name}" if is_argument else key


def open_schema(schema: type) -> DictConfig:
    """Make a schema for Hydra in which a user's class may take any arguments. `to_dataclass` finds typos."""
    node = OmegaConf.structured(schema)
    for entry in dataclasses.fields(schema):
        if entry.type in (ModelConfig, OptimizerConfig, EncoderConfig):
            OmegaConf.set_struct(node[entry.name], False)
    return node


def _gather_arguments(composed: DictConfig) -> None:
    """In each group that names a user's class, move the keys that are not ours into `arguments`."""
    for name, own_keys in OPEN_GROUPS.items():
        group = composed.get(name)
        if not (group and group.get("_target_")):
            continue
        argument_keys = [key for key in group if key not in own_keys]
        with open_dict(group):
            for key in argument_keys:
                group.arguments[key] = group[key]
                del group[key]


def to_dataclass(composed: DictConfig) -> Any:
    """Turn Hydra's result into its schema's dataclass. Keys added with `+` that the schema lacks are an error."""
    schema = cast(type, OmegaConf.get_type(composed))
    try:
        _gather_arguments(composed)
        if key := next(_unknown_keys(schema, composed), None):
            raise _setting_error(schema, key, "There is no such setting")
        return OmegaConf.to_object(composed)
    except OmegaConfBaseException as error:
        raise _setting_error(schema, error.full_key or "", error) from None


def presets(group: str) -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in (CONF_DIR / group).glob("*.yaml")))


def load_preset(group: str, name: str) -> dict[str, Any]:
    require_choice(group, name, presets(group))
    return _read(CONF_DIR / group / f"{name}.yaml")


def material_setting(material: Any) -> Any:
    """Turn a preset's name or a path into the `bsdf` setting. Anything else is returned as it is."""
    material = without_omegaconf(material)
    if isinstance(material, str):
        is_mistyped_preset = material.isidentifier() and not Path(material).exists()
        if material in presets("bsdf") or is_mistyped_preset:
            return load_preset("bsdf", material)
    if isinstance(material, str | os.PathLike):
        return {"type": "file", "path": os.fspath(material)}
    return material


def _read(path: Path) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(path)))


def _plain(value: Any) -> Any:
    """Turn tuples and NumPy's numbers and arrays, which OmegaConf refuses, into lists and Python's numbers."""
    value = without_omegaconf(value)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def with_settings(*layers: Mapping[str, Any]) -> TrainConfig:
    """Build a config from layers of nested or dotted settings. Later layers win."""
    merged = copy.deepcopy(_defaults_of(TrainConfig))
    paths: dict[str, str] = {}
    try:
        for layer in layers:
            for key, value in flatten(layer).items():
                if key in PATH_KEYS and isinstance(value, str):
                    paths[key] = value
                else:
                    may_be_new = stored_key(key) != key or key.startswith("vary.")
                    OmegaConf.update(merged, key, _plain(value), force_add=may_be_new)
    except OmegaConfBaseException as error:
        raise _setting_error(TrainConfig, error.full_key or "", error) from None
    return dataclasses.replace(to_dataclass(merged), **paths)


def without_omegaconf(value: Any) -> Any:
    """Turn a value from the caller's own Hydra application into plain dictionaries and lists."""
    if OmegaConf.is_config(value):
        try:
            return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        except OmegaConfBaseException as error:
            raise PipelineError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    return value


def replaced(config: TrainConfig, settings: Mapping[str, Any]) -> TrainConfig:
    """Return a copy with these dotted settings, which are our own and so are not checked."""
    for key, value in settings.items():
        group, _, name = key.rpartition(".")
        changed = {group: dataclasses.replace(getattr(config, group), **{name: value})} if group else {name: value}
        config = dataclasses.replace(config, **changed)
    return config
