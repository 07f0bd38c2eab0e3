"""Decides which BSDFs of a scene to fit, and why the others stay as they are."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from pipeline.errors import PipelineError, Unfittable, did_you_mean
from pipeline.materials.single import load_material
from pipeline.readers.descriptions.dictionary import BSDF_PLUGINS
from pipeline.readers.descriptions.scene_file import NodeType, SceneFile

WRAPPERS = ("twosided", "mask", "bumpmap", "normalmap", "gltf_surface")  # these stay, around a neural core
KEPT_BY_USER = "kept: as asked"


@dataclass
class MaterialOutcome:
    """What happened to one BSDF of the scene."""

    name: str
    kind: str
    outcome: str = ""
    model: str | None = None  # relative to the new scene
    quality: dict[str, Any] | None = None
    weights: int | None = None
    warnings: list[str] = field(default_factory=list)  # of its fit


def _on_emitters_only(scene: SceneFile) -> set[int]:
    """Find the nodes that only area lights use. Exporters give those a black BSDF."""
    on_emitters: set[int] = set()
    elsewhere: set[int] = set()
    for shape in scene.all_of(NodeType.Shape):
        children = scene.children(shape).values()
        if scene.held(shape, NodeType.Emitter):
            on_emitters.update(children)
        else:
            elsewhere.update(children)
    return on_emitters - elsewhere


@dataclass
class IdenticalMaterials:
    """Identical BSDFs, which are fitted once."""

    name: str
    description: dict[str, Any]
    fingerprint: str
    is_textured: bool
    is_smooth: bool
    is_builtin: bool
    members: list[int] = field(default_factory=list)  # their nodes in the scene


class Survey:
    """Looks at every BSDF of a scene once.

    Attributes:
        entries: The outcome of each BSDF, by its node. It is still blank for those that are to be fitted.
        groups: The BSDFs to fit, by their fingerprint.
    """

    def __init__(
        self, scene: SceneFile, keep: Collection[str] = (), takes_all: bool = False, only: Collection[str] | None = None
    ) -> None:
        """`keep` has the ids of materials that stay. With `only`, so do all whose plugins are of other types."""
        self.only = only
        self.scene = scene
        self.takes_all = takes_all
        ids = scene.ids()
        unknown = [name for name in keep if name not in ids]
        if unknown:
            raise PipelineError(f"keep: {scene.path} has no material {unknown[0]!r}.{did_you_mean(unknown[0], ids)}")
        self.kept = {part for name in keep for part in scene.parts(ids[name]) if scene.is_bsdf(part)}
        self.entries: dict[int, MaterialOutcome] = {}
        self.groups: dict[str, IdenticalMaterials] = {}
        self.seen: set[int] = set()

        first_names = scene.names()
        on_emitters = _on_emitters_only(scene)
        for index in scene.materials():
            self.visit(index, first_names[index], index in on_emitters)

    def visit(self, index: int, name: str, on_emitter: bool) -> None:
        """Give a BSDF an entry, or else the BSDFs inside it if it is a wrapper or cannot be fitted whole."""
        if index in self.seen:
            return
        self.seen.add(index)
        properties = self.scene.nodes[index].props
        entry = MaterialOutcome(properties.id() or name, properties.plugin_name())
        if entry.kind not in WRAPPERS:
            entry.outcome = self.examine(index, entry, on_emitter)
        # A blend that cannot be fitted whole may be in parts. Inside a plugin that Mitsuba lacks, that is of no use.
        inner = self.scene.held(index, NodeType.BSDF)
        is_unknown = entry.kind not in BSDF_PLUGINS and entry.outcome.startswith("failed")
        if inner and (entry.kind in WRAPPERS or entry.outcome) and not is_unknown:
            for number, child in enumerate(inner, start=1):
                self.visit(child, entry.name if len(inner) == 1 else f"{entry.name}, part {number}", on_emitter)
        elif not (on_emitter and entry.outcome == "kept: black"):
            self.entries[index] = entry

    def examine(self, index: int, entry: MaterialOutcome, on_emitter: bool) -> str:
        """Return why the BSDF stays as it is, or "" once it has joined a group to be fitted."""
        if entry.kind == "neural":
            return "kept: already neural"
        if self.kept & self.scene.parts(index) or (self.only is not None and entry.kind not in self.only):
            return KEPT_BY_USER
        may_be_black = self.takes_all and (self.only is not None or not on_emitter)
        try:
            material = load_material(self.scene.describe(index, "bsdf"), may_be_black=may_be_black)
        except Unfittable as refusal:
            return f"kept: {refusal.reason}"
        except PipelineError as error:
            return f"failed: {error}"
        traits = material.traits
        key = str(material.fingerprint)
        if not (traits.is_smooth or self.takes_all):
            return "kept: delta only"
        group = IdenticalMaterials(
            name=entry.name,
            description=material.source,
            fingerprint=key,
            is_textured=traits.textured,
            is_smooth=traits.is_smooth,
            is_builtin=material.is_builtin,
        )
        self.groups.setdefault(key, group).members.append(index)
        return ""
