"""A user's network, loss and optimizer: from Python objects to names in the config, and back."""

import dataclasses
import functools
import inspect
import logging
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import hydra.utils

from pipeline.config import Settings, TrainConfig, has_own_loss
from pipeline.errors import PipelineError, cause_of
from pipeline.training_engines.state import Own

log = logging.getLogger(__name__)

UNNAMED = "<python>."  # starts the name of what cannot be imported again, such as a lambda
SHARED_KEYS = {"model": ("width", "depth", "activation"), "optimizer": ("lr",)}
# The presets' rates suit our MLP. A SIREN diverges at them, and most networks in papers train near these.
RATES_FOR_OWN_NETWORKS = {"soap": 0.003, "adam": 0.001}
RATE_OF_TABLES = 0.6


def name_of(function: Callable[..., Any]) -> str:
    """Return the dotted name that imports a function or a class, or a label if no name does."""
    module, name = getattr(function, "__module__", "__main__"), getattr(function, "__qualname__", None)
    if name and module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
        return f"{module}.{name}"
    return UNNAMED + (name or type(function).__name__).rpartition(".")[2]


def _located(key: str, name: str) -> Callable[..., Any]:
    if name.startswith(UNNAMED):
        argument = "network" if key == "model._target_" else key.removesuffix("._target_")
        raise PipelineError(
            f"This run's {argument}, {name.removeprefix(UNNAMED)}, was a Python object that no name can import. "
            f"Pass it again: pipeline.fit(resume=DIR, {argument}=...)."
        )
    if str(Path.cwd()) not in sys.path:  # `python -m` puts it there, and a launcher's workers may not
        sys.path.append(str(Path.cwd()))
    try:
        found = hydra.utils.get_object(name)
    except (ImportError, ValueError) as error:
        raise PipelineError(
            f"{key}={name} cannot be imported: {cause_of(error.__cause__ or error)}. Give module.name, for a module in "
            "this folder or on PYTHONPATH."
        ) from error
    if not callable(found):
        raise PipelineError(f"{key}={name} is a {type(found).__name__}. Name a class or a function.")
    return found


def _with_arguments(group: str, config: TrainConfig, given: Callable[..., Any] | None) -> Any:
    settings = getattr(config, group)
    if not settings._target_:
        return None
    make = given or _located(f"{group}._target_", settings._target_)

    @functools.wraps(make, updated=())  # Its signature tells which of our offered arguments it wants.
    def made(*positional: Any, **offered: Any) -> Any:
        return make(*positional, **offered | hydra.utils.instantiate(settings.arguments, _convert_="all"))

    return made


def own_parts_of(config: TrainConfig, given: Own | None = None) -> Own:
    """Import the user's parts that the config names, unless they are `given`.

    Importing runs code, so call this only for a config that the user typed, or asked to resume.
    """
    given = given or Own()
    loss = (given.loss or _located("loss", config.loss)) if has_own_loss(config) else None
    network = _with_arguments("model", config, given.network)
    optimizer = _with_arguments("optimizer", config, given.optimizer)
    return Own(network, loss, optimizer, _with_arguments("encoder", config, given.encoder))


def layer_of_own_network(settings: Settings) -> dict[str, float]:
    """Return the learning rates for a network of the user's own, if the choice is left to us."""
    config = settings.config
    if not config.model._target_ or config.optimizer._target_:
        return {}
    rate = RATES_FOR_OWN_NETWORKS[config.optimizer.name]
    if "optimizer.lr" not in settings.chosen:
        log.info(f"optimizer.lr={rate}, the default for a network of your own.")
    return {"optimizer.lr": rate, "optimizer.table_lr": RATE_OF_TABLES}


def with_shared_keys(config: TrainConfig, chosen: Collection[str], given: Own | None) -> TrainConfig:
    """`model.width` and `optimizer.lr` reach a user's class if the user has `chosen` them. Our defaults never do."""
    given = given or Own()
    makers = {"model": given.network, "optimizer": given.optimizer}
    changes = {}
    for group, keys in SHARED_KEYS.items():
        settings = getattr(config, group)
        shared = {key: getattr(settings, key) for key in keys if f"{group}.{key}" in chosen}
        if not (settings._target_ and shared):
            continue
        make = makers[group] or _located(f"{group}._target_", settings._target_)
        try:
            inspect.signature(make).bind_partial(**shared)
        except TypeError as error:
            raise PipelineError(f"{group}: {settings._target_} {error}. Leave that setting out.") from None
        changes[group] = dataclasses.replace(settings, arguments=shared | settings.arguments)
    return dataclasses.replace(config, **changes)
