"""The Mitsuba plugins that this package adds as materials. A new one needs its class, and a line in `OUR_PLUGINS`."""

import functools
import pkgutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mitsuba as mi

# For each `type`, "module:function". The function takes a variant's name, and returns a subclass of `mi.BSDF`.
# Such a class is built in, in the sense of `Reference`, and says by `is_noisy` whether its `eval` is a random estimate.
OUR_PLUGINS: dict[str, str] = {
    "layered": "pipeline.references.layered.plugin:plugin_class",
    "materialx": "pipeline.references.materialx.plugin:plugin_class",
    "gltf": "pipeline.references.gltf.plugin:plugin_class",
}
# The same for what the scene of a glTF asset needs around its materials, with the function that registers each.
SCENE_PLUGINS = {
    "gltf_surface": ("register_bsdf", "pipeline.references.gltf.surface:plugin_class"),
    "gltf_texture": ("register_texture", "pipeline.references.gltf.texture:plugin_class"),
    "gltf_emission": ("register_emitter", "pipeline.references.gltf.emission:plugin_class"),
    "gltf_lamp": ("register_emitter", "pipeline.references.gltf.lamp:plugin_class"),
}
# For a type whose file names more files, such as images, the function that lists those. It takes the path.
OTHER_FILES = {
    "materialx": "pipeline.references.materialx.document:other_files",
    "gltf": "pipeline.references.gltf.asset:other_files",
}
# For a type whose file holds more than materials, the function that counts one's bytes. It takes the dictionary.
OWN_BYTES = {"gltf": "pipeline.references.gltf.plugin:own_bytes"}


def register_plugins(names: Iterable[str] = (*OUR_PLUGINS, *SCENE_PLUGINS)) -> None:
    """Make those of these types that are ours load in the current variant."""
    for name in names:
        if name in OUR_PLUGINS:
            mi.register_bsdf(name, _constructor(OUR_PLUGINS[name]))
        elif name in SCENE_PLUGINS:
            register, place = SCENE_PLUGINS[name]
            getattr(mi, register)(name, _constructor(place))


@functools.cache  # Each variant has its own mi.BSDF, and so needs one class of its own.
def _plugin_class(place: str, variant: str) -> type:
    return pkgutil.resolve_name(place)(variant)


def _constructor(place: str) -> object:
    # The plugin's module is imported only when a material uses it.
    return lambda props: _plugin_class(place, mi.variant())(props)


def other_files(plugin: str, path: Path) -> list[Path]:
    """Return the files that a plugin reads beside the one that it is given."""
    return pkgutil.resolve_name(OTHER_FILES[plugin])(path) if plugin in OTHER_FILES else []


def bytes_in_file(description: Mapping[str, Any]) -> int:
    """Return how many bytes of the file that a plugin's dictionary names are that plugin's."""
    if description["type"] in OWN_BYTES:
        return pkgutil.resolve_name(OWN_BYTES[description["type"]])(description)
    return Path(description["filename"]).stat().st_size


def is_ours(node: "mi.Object") -> bool:
    """Tell whether a BSDF or a texture is of a class that comes with this package as a material."""
    return type(node).__module__.startswith(f"{__package__}.")
