"""Asks Hydra which config files a job is made of, and tells the user's own from those that hold our defaults.

Nothing here touches the Hydra application that is running, so it also works inside the caller's own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import OmegaConf

from pipeline.config.composition import CONF_DIR, open_schema
from pipeline.config.schema import TrainConfig, flatten

OUR_FOLDER = f"file://{CONF_DIR}"
SEARCH_PATH = ("pkg://hydra.conf", OUR_FOLDER, "structured://")

# All applications in a process share the store, so the name says whose schema this is.
ConfigStore.instance().store(name="pipeline_train_schema", node=open_schema(TrainConfig))


class ConfigFile(NamedTuple):
    values: dict[str, Any]  # by their dotted keys
    is_the_users: bool  # So is any experiment, since it is the user who asks for its values.


def may_have_users_files(search_path: Sequence[str], groups: Sequence[str]) -> bool:
    """Tell whether any file can be the user's, in a config that takes an option from each of these groups."""
    return not set(search_path) <= set(SEARCH_PATH) or any(group.startswith("experiment") for group in groups)


def config_files(name: str, overrides: Sequence[str], search_path: Sequence[str] = SEARCH_PATH) -> list[ConfigFile]:
    """Return the files of the config `name` under these overrides, in the order in which Hydra merges them."""
    Plugins.instance()  # This registers the kinds of places that Hydra can search.
    places = ConfigSearchPathImpl()
    for place in search_path:
        places.append("schema" if place == "structured://" else "pipeline", place)
    loader = ConfigLoaderImpl(places)

    files = []
    for entry in loader.compute_defaults_list(name, list(overrides), RunMode.RUN).defaults:
        path = str(entry.config_path)
        source = next(source for source in loader.get_sources() if source.is_config(path))
        if source.provider == "schema" or path.startswith("hydra/"):
            continue
        content = cast(dict[str, Any], OmegaConf.to_container(source.load_config(path).config))
        values = flatten(content, f"{entry.package}." if entry.package else "")
        values = {key: value for key, value in values.items() if not _is_for_hydra(key, entry.package)}
        files.append(ConfigFile(values, source.full_path() != OUR_FOLDER or path.startswith("experiment/")))
    return files


def _is_for_hydra(key: str, package: str | None) -> bool:
    return key.startswith("hydra.") or key.removeprefix(f"{package}.") == "defaults"
