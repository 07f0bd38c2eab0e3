"""A loaded material: its reference, what it is like, and where it came from."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import mitsuba as mi

from pipeline.domains.variety import Variety
from pipeline.materials.fingerprint import Fingerprint, are_same
from pipeline.readers.descriptions import dictionary
from pipeline.references.probing.traits import Probed
from pipeline.references.surface import Surface

# This stands in a run's config for a material that only existed in the user's Python process.
PYTHON_OBJECT = "python_object"


@dataclass(frozen=True)
class Material(Probed):
    """What `load_material` and `material_for` give.

    Attributes:
        source: The `bsdf` setting that loads it again, from any folder.
        is_builtin: None of the user's Python code runs when it is evaluated.
        fingerprint_noise: The standard deviation of a fingerprint that is made of a noisy material's values.
        variety: The family or collection that it stands for. Its `surface` is then one of those.
        description: Its Mitsuba dictionary, if it has one.
    """

    source: dict[str, Any]
    is_builtin: bool
    fingerprint: Fingerprint
    fingerprint_noise: float = 0.0
    variety: Variety | None = None
    description: dict[str, Any] | None = None

    @property
    def is_glossy(self) -> bool:
        """Whether its flags name a glossy lobe."""
        return bool(self.surface.reference.lobe_flags() & +mi.BSDFFlags.Glossy)

    @property
    def record(self) -> dict[str, Any]:
        """What a model file says of it. Paths mean nothing on another machine, so a source with any is left out."""
        record: dict[str, Any] = {"name": self.name, "fingerprint": self.fingerprint}
        names_files = any({"filename", "path"} & plugin.keys() for plugin in dictionary.plugins(self.source))
        if self.is_builtin and isinstance(self.fingerprint, str) and not names_files:
            record["source"] = self.source
        return record

    def uses_plugin(self, name: str) -> bool:
        """Tell whether any part of its dictionary is of this type."""
        return any(plugin.get("type") == name for plugin in dictionary.plugins(self.description or {}))

    def matches(self, stored: Fingerprint | None) -> bool:
        """Tell whether a stored fingerprint is this material's."""
        return are_same(self.fingerprint, stored, self.fingerprint_noise)

    def at(self, surface: Surface) -> "Material":
        """Return one point of a material that varies. That is a uniform material, with the same symmetries."""
        traits = dataclasses.replace(self.traits, textured=False)
        return dataclasses.replace(self, surface=surface, traits=traits, variety=None)
