"""Which BSDFs of a scene to fit, and why the others stay."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import mitsuba as mi

from pipeline.errors import PipelineError, Unfittable, did_you_mean
from pipeline.materials.material import load_material
from pipeline.readers.dictionary import BSDF_PLUGINS
from pipeline.readers.scene_file import SceneFile

WRAPPERS = ("twosided", "mask", "bumpmap", "normalmap")  # these stay, around a neural core
KEPT_BY_USER = "kept: as asked"


@dataclass
class Entry:
    """What happened to one BSDF of the scene."""

    name: str
    kind: str
    outcome: str = ""
    model: str | None = None  # relative to the new scene
    quality: dict[str, Any] | None = None
    weights: int | None = None
    warnings: list[str] = field(default_factory=list)  # of its fit


def _on_emitters_only(scene: SceneFile) -> set[int]:
    """The BSDFs of area lights, which exporters fill with black."""
    users: dict[bool, set[int]] = {True: set(), False: set()}
    for index in range(len(scene.nodes)):
        if scene.nodes[index].type == mi.ObjectType.Shape:
            children = scene.children(index).values()
            users[any(scene.nodes[child].type == mi.ObjectType.Emitter for child in children)].update(children)
    return users[True] - users[False]


@dataclass
class Group:
    """Identical BSDFs, which are fitted once."""

    name: str
    description: dict[str, Any]
    fingerprint: str
    is_textured: bool
    is_smooth: bool
    is_native: bool
    members: list[int] = field(default_factory=list)


class Survey:
    def __init__(self, scene: SceneFile, keep: Collection[str] = (), takes_all: bool = False) -> None:
        self.scene, self.takes_all, ids = scene, takes_all, scene.ids()
        if unknown := [name for name in keep if name not in ids]:
            raise PipelineError(f"keep: {scene.path} has no material {unknown[0]!r}.{did_you_mean(unknown[0], ids)}")
        self.kept = {part for name in keep for part in self.parts(ids[name])}
        self.entries: dict[int, Entry] = {}
        self.groups: dict[str, Group] = {}
        self.seen: set[int] = set()
        names, lamps = {index: name for name, index in reversed(ids.items())}, _on_emitters_only(scene)
        for index in scene.materials():
            self.visit(index, names[index], index in lamps)

    def inner(self, index: int) -> list[int]:
        return [child for child in self.scene.children(index).values() if self.scene.is_bsdf(child)]

    def parts(self, index: int) -> set[int]:
        """Itself, and all that it holds."""
        found, pending = set(), [index]
        while pending:
            found.add(index := pending.pop())
            pending += [child for child in self.inner(index) if child not in found]
        return found

    def visit(self, index: int, name: str, on_emitter: bool) -> None:
        if index in self.seen:
            return
        self.seen.add(index)
        properties = self.scene.nodes[index].props
        entry = Entry(properties.id() or name, properties.plugin_name())
        if entry.kind not in WRAPPERS:
            entry.outcome = self.examine(index, entry, on_emitter)
        # A blend that cannot be fitted whole may be in parts. Inside a plugin that Mitsuba lacks, that is of no use.
        inner, is_unknown = self.inner(index), entry.kind not in BSDF_PLUGINS and entry.outcome.startswith("failed")
        if inner and (entry.kind in WRAPPERS or entry.outcome) and not is_unknown:
            for number, child in enumerate(inner, start=1):
                self.visit(child, entry.name if len(inner) == 1 else f"{entry.name}, part {number}", on_emitter)
        elif not (on_emitter and entry.outcome == "kept: black"):
            self.entries[index] = entry

    def examine(self, index: int, entry: Entry, on_emitter: bool) -> str:
        """Why the BSDF stays as it is, or nothing once it has joined a group."""
        if entry.kind == "neural":
            return "kept: already neural"
        if self.kept & self.parts(index):
            return KEPT_BY_USER
        try:
            material = load_material(self.scene.describe(index, "bsdf"), may_be_black=self.takes_all and not on_emitter)
        except Unfittable as refusal:
            return f"kept: {refusal.reason}"
        except PipelineError as error:
            return f"failed: {error}"
        traits, key = material.traits, str(material.fingerprint)
        if not (traits.is_smooth or self.takes_all):
            return "kept: delta only"
        group = Group(entry.name, material.source, key, traits.textured, traits.is_smooth, material.is_native)
        self.groups.setdefault(key, group).members.append(index)
        return ""
