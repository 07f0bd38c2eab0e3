"""The Mitsuba plugins that this package adds as materials. A new one needs its class, and a line in `OUR_PLUGINS`."""

import pkgutil
from collections.abc import Iterable

import mitsuba as mi

# For each `type`, "module:function". The function takes a variant's name, and returns a subclass of `mi.BSDF`.
# Such a class is native, in the sense of `Reference`, and says by `is_noisy` whether its `eval` is a random estimate.
OUR_PLUGINS: dict[str, str] = {}


def register_plugins(names: Iterable[str] = OUR_PLUGINS) -> None:
    """Make those of these types that are ours load in the current variant."""
    for name in names:
        if name in OUR_PLUGINS:
            mi.register_bsdf(name, _constructor(OUR_PLUGINS[name]))


def _constructor(place: str) -> object:
    # The plugin's module is imported only when a material uses it.
    return lambda props: pkgutil.resolve_name(place)(mi.variant())(props)


def is_ours(node: "mi.Object") -> bool:
    """Tell whether a BSDF or a texture is of a class that comes with this package as a material."""
    return type(node).__module__.startswith(f"{__package__}.")
