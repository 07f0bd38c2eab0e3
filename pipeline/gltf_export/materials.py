"""What is shipped of each material: its stand-in, and its network where that pays."""

import logging
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.errors import PipelineError
from pipeline.exports.program import Program
from pipeline.exports.writing import read_exportable, why_no_shader
from pipeline.gltf_export.aims import Aims
from pipeline.gltf_export.glb import Glb, as_text
from pipeline.gltf_export.source_size import source_bytes
from pipeline.gltf_export.stand_in import StandIn
from pipeline.gltf_export.subject import Subject
from pipeline.gltf_export.trials import under_one_lamp
from pipeline.model.model_file import Model
from pipeline.quality.images import decibels
from pipeline.references.gltf.asset import Json
from pipeline.references.gltf.networks import NETWORKS, VERSION, packed_latents, packed_model
from pipeline.telemetry import console

log = logging.getLogger(__name__)


class Row(NamedTuple):
    """A material's line in the table."""

    name: str
    stand_in: str
    psnr: float | None
    stand_in_bytes: int
    network_bytes: int | None  # None without a network, and 0 if an earlier material has brought it
    source_bytes: int | None
    psnr_under_a_lamp: float | None = None


def description(material: Json) -> str:
    """Name the extensions of a standard material."""
    names = [name.removeprefix("KHR_materials_") for name in material.get("extensions", ()) if name != NETWORKS]
    return ", ".join(["core", *names])


def table(rows: Sequence[Row]) -> str:
    def size(count: int | None, otherwise: str = "") -> str:
        return otherwise if count is None else f"{count:,}"

    def closeness(row: Row) -> str:
        of_sphere = "" if row.psnr is None else f"{row.psnr:.1f} dB"
        return (
            of_sphere if row.psnr_under_a_lamp is None else f"{of_sphere} (single points: {row.psnr_under_a_lamp:.1f})"
        )

    def cells(row: Row) -> list[str]:
        network = "shared" if row.network_bytes == 0 else size(row.network_bytes, "none")
        return [row.name, row.stand_in, closeness(row), size(row.stand_in_bytes), network, size(row.source_bytes)]

    headings = ["material", "stand-in", "from its network", "its bytes", "network's bytes", "source's bytes"]
    return console.markdown_table(headings, list(map(cells, rows)))


def _first_level(subject: Subject, aims: Aims) -> int:
    """Return the coarsest MIP level that, seen from close by, is within the goal of the finest."""
    latents = subject.model.encoding.latents
    if not latents.texture or latents.has_parallax or subject.model.delta:  # One lamp shows no delta lobe.
        return 0
    finest = under_one_lamp(subject, aims.pixels)
    for level in range(1, len(latents.texture.grid.sizes)):
        if decibels(finest.error_of_pixels(under_one_lamp(subject.at_level(level), aims.pixels).pixels)) < aims.psnr:
            return level - 1
    return len(latents.texture.grid.sizes) - 1


class Shipment:
    """An asset that is being written, with a row of the table for each of its materials."""

    def __init__(self, glb: Glb, aims: Aims) -> None:
        self.glb = glb
        self.aims = aims
        self.rows: list[Row] = []
        self._models: dict[Path, Model] = {}
        self._networks: dict[Model, int] = {}
        self._stand_ins: dict[object, StandIn] = {}
        self._given: list[tuple[Json, StandIn]] = []

    def model(self, path: Path) -> Model:
        if path not in self._models:
            self._models[path] = read_exportable(path, "gltf")
            if self.aims.networks == "all" and (reason := why_no_shader(self._models[path], "gltf")):
                raise PipelineError(f"{path}: {reason} Without networks=all, its stand-in ships alone.")
        return self._models[path]

    def stand_in_of(self, material: Json) -> StandIn | None:
        """Return the stand-in of a material that `fitted` gave."""
        return next((stand_in for given, stand_in in self._given if given is material), None)

    def _network(self, subject: Subject) -> int:
        model = subject.model
        first_level = _first_level(subject, self.aims)
        program = Program(model, first_level)
        entry = program.facts | {
            "name": str(model.material.get("name")),
            "program": self.glb.view(zlib.compress(as_text(program.document), 9)),
            "weights": self.glb.view(bytes(program.weights) or bytes(4)),  # A buffer view cannot be empty.
            "model": self.glb.view(packed_model(model)),
        }
        if texture := model.encoding.latents.texture:
            entry["latents"] = {
                "bufferView": self.glb.view(packed_latents(texture, first_level)),
                "width": texture.grid.width,
                "height": texture.grid.height,
                "channels": len(texture.scale),
                "firstLevel": first_level,
                "wrap": texture.grid.wrap,
            }
        extensions = self.glb.document.setdefault("extensions", {})
        networks = extensions.setdefault(NETWORKS, {"version": VERSION, "networks": []})["networks"]
        networks.append(entry)
        return len(networks) - 1

    def add_network(self, material: Json, subject: Subject, **use: Any) -> int:
        """Give a material its network, and return the bytes that this adds. `use` has more keys of the extension."""
        before = len(self.glb.binary)
        if subject.model not in self._networks:
            self._networks[subject.model] = self._network(subject)
        use = {key: value for key, value in (use | {"settings": dict(subject.settings)}).items() if value}
        material.setdefault("extensions", {})[NETWORKS] = {"network": self._networks[subject.model]} | use
        return len(self.glb.binary) - before

    def fitted(
        self, name: str, path: Path, settings: Mapping[str, Any], needs_network: bool = False, **use: Any
    ) -> Json:
        """Add the images and the network of a model file, and return its material."""
        subject = Subject(self.model(path), settings)
        key = (path, as_text(settings))
        if key not in self._stand_ins:
            self._stand_ins[key] = StandIn(subject, self.aims)
        stand_in = self._stand_ins[key]

        before = len(self.glb.binary)
        material = {"name": name, "doubleSided": -1 in subject.sides} | stand_in.written_into(self.glb)
        own_bytes = len(self.glb.binary) - before + len(as_text(material))
        network_bytes = None
        if self.aims.wants_network(needs_network or stand_in.psnr < self.aims.psnr):
            if reason := why_no_shader(subject.model, "gltf"):
                log.warning(f"{name!r} ships as its stand-in alone, since {reason}")
            else:
                network_bytes = self.add_network(material, subject, **use)
        self._given.append((material, stand_in))
        of_source = source_bytes(path, subject.model, settings.get("member"))
        sizes = (own_bytes, network_bytes, of_source)
        self.rows.append(Row(name, description(material), stand_in.psnr, *sizes, stand_in.psnr_under_a_lamp))
        return material
