"""The model file: the only link from training to rendering. It needs neither PyTorch nor the source material.

docs/formats.md describes the format, but for these additions of version 3:

- A texture's `uv_size` is that of its bump map, if it is not 1.
- Its `normal` may be `vector`. The first three channels are then a normal, whose x and y are divided by its length
  after filtering. The network also reads the third, so coarse levels store a number in that length. The feature
  `facing` says whether the normal faces wi.
- `normals` counts the shading normals whose x and y are the first latents. `tilted2.NAME` is measured from the second,
  and a lobe's `normal` says which it lies about, from 0.
- There are `fibre_` features, and lobes of the kind `learned`, which come first and have no `weights`. `mixture.head`
  then reads wi, its side and any latents. It gives each lobe's log weight, eight numbers for each learned lobe, and the
  albedo.
- Latents of the kind `relief` are a texture whose last three channels are a patch's heights. `height_range` has those
  of the bytes 0 and 255, and level L reads the texture's level L times `detail`. Two further latents give the hit's
  height and its gap under the top, and the features `least_clearance` and `mean_clearance` its shadow.
"""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pipeline.errors import PipelineError
from pipeline.files import PathLike, absolute
from pipeline.model import fields
from pipeline.model.calibration import UNCALIBRATED, parse_calibration
from pipeline.model.delta import Delta, parse_delta
from pipeline.model.encoding import Encoding, Support
from pipeline.model.features import FEATURES, OF_SHADOWS, about_normal
from pipeline.model.gamut import SRGB, parse_gamut
from pipeline.model.graph import Graph, Node, parse_graph
from pipeline.model.latent_codes import Codes
from pipeline.model.latent_coordinates import Coordinates
from pipeline.model.latent_family import Family
from pipeline.model.latent_relief import Relief
from pipeline.model.latent_texture import LatentTexture
from pipeline.model.latents import UNIFORM, Latents
from pipeline.model.lobes import Mixture, parse_mixture
from pipeline.model.output import OUTPUTS
from pipeline.model.tensor_file import OWN, TensorFormat

log = logging.getLogger(__name__)

FORMAT = TensorFormat("model", version=4)
MODEL_FILE = "model.safetensors"
FEATURES_OF_VERSION_1 = set(list(FEATURES)[: list(FEATURES).index("wi_z")])
KINDS_OF_LATENTS = {kind.kind: kind.parse for kind in (LatentTexture, Relief, Family, Codes, Coordinates)}


class DenseLayer(NamedTuple):
    weight: np.ndarray  # [outputs, inputs], as in torch.nn.Linear
    bias: np.ndarray  # [outputs]


class Uncaptured(PipelineError):
    """The file holds a user's network that no graph can express, and so only its class can run."""


@dataclass(frozen=True, eq=False)
class Model:
    encoding: Encoding
    layers: list[DenseLayer]
    material: dict[str, Any] = field(default_factory=dict)  # what was fitted: its name and fingerprint, and how well
    mixture: Mixture | None = None  # for sampling; without one, it cannot be rendered
    nodes: tuple[Node, ...] | None = None  # by default, the layers in order with ReLU between them
    own_state: dict[str, np.ndarray] = field(default_factory=dict)  # the `state_dict` of a user's module
    delta: Delta | None = None

    @cached_property
    def graph(self) -> Graph:
        shapes = tuple((layer.weight.shape[1], len(layer.bias)) for layer in self.layers)
        nodes = self.nodes or Graph.mlp([0, *(outputs for _, outputs in shapes)]).nodes
        return Graph(len(self.encoding.features), shapes, nodes)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.graph.sizes

    @classmethod
    def of(cls, encoding: Encoding, graph: Graph, flat: np.ndarray) -> "Model":
        matrices = (block.of(flat.astype(np.float32)) for block in graph.blocks)
        return cls(encoding, [DenseLayer(matrix[:-1].T, matrix[-1]) for matrix in matrices], nodes=graph.nodes)

    def replace(self, **changes: Any) -> "Model":
        return dataclasses.replace(self, **changes)

    def caveats(self) -> list[str]:
        """Return a sentence for each thing that its scoring found, and that whoever uses it must know."""
        sentences = []
        if clauses := self.material.get("shortcomings"):
            sentences.append(f"This fit is poor: {', and '.join(clauses)}.")
        if not self.material.get("holds_outside", True):
            sentences.append("It holds only for uv from 0 to 1, and is wrong outside that unit square.")
        return sentences

    def warn_of_caveats(self, path: PathLike) -> None:
        if caveats := self.caveats():
            log.warning(f"{absolute(path)}: {' '.join(caveats)}")

    def flat_weights(self) -> np.ndarray:
        """The one buffer that engines and the plugin use."""
        flat = np.empty(self.graph.size, np.float32)
        for block, layer in zip(self.graph.blocks, self.layers, strict=True):
            block.of(flat)[:] = np.vstack([layer.weight.T, layer.bias])
        return flat

    @cached_property
    def fixed_weights(self) -> np.ndarray:
        """The same for callers that only read it. They share one buffer, since tables can make it large."""
        return self.flat_weights()

    def with_weights(self, flat: np.ndarray) -> "Model":
        return self.replace(layers=Model.of(self.encoding, self.graph, flat).layers, own_state={})

    def save(self, path: PathLike) -> None:
        if not np.isfinite(self.flat_weights()).all():
            raise PipelineError(f"{path} was not written: some weights are not finite. Lower the learning rate.")
        tensors = {
            f"layers.{index}.{part}": array
            for index, layer in enumerate(self.layers)
            for part, array in layer._asdict().items()
        }
        entries: dict[str, Any] = {"delta": dataclasses.asdict(self.delta)} if self.delta else {}
        if self.mixture:
            entries["mixture"] = self.mixture.stored()
        if len(self.layers) < 2 or self.graph != Graph.mlp(self.sizes):
            entries["graph"] = self.graph.nodes
        version = max(part.format_version for part in (self.graph, self.mixture, self.delta) if part is not None)
        _write(path, self, tensors, entries, version)


def _write(
    path: PathLike, model: Model, tensors: dict[str, np.ndarray], entries: dict[str, Any], least_version: int = 1
) -> None:
    encoding = model.encoding
    fits_version_1 = entries.keys() <= {"mixture"} and set(encoding.features) <= FEATURES_OF_VERSION_1
    fits_version_1 &= not (model.own_state or encoding.horizon) and encoding.format_version < 4
    encoding_entry, latent_tensors = stored_encoding(encoding)
    tensors = tensors | latent_tensors | {OWN + name: array for name, array in model.own_state.items()}
    entries = {"encoding": encoding_entry, "material": model.material} | entries
    version = 1 if fits_version_1 else encoding.format_version
    FORMAT.write(absolute(path), tensors, entries, version=max(version, least_version))


def save_uncaptured(path: PathLike, model: Model, reason: str) -> None:
    """Write only the tensors of a user's module, and the reason why no graph can express it."""
    _write(path, model, {}, {"uncaptured": reason})


def stored_encoding(encoding: Encoding) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    entry: dict[str, Any] = {
        "features": encoding.features,
        "output": encoding.output,
        "support": dataclasses.asdict(encoding.support),
    }
    if not encoding.support.reversed_back:  # Readers of older versions do not know the key.
        del entry["support"]["reversed_back"]
    if encoding.y_against_v:
        entry["y_against_v"] = True
    if encoding.horizon:
        entry["horizon"] = encoding.horizon
    if encoding.gamut.is_wide:
        entry["gamut"] = dataclasses.asdict(encoding.gamut)
    if encoding.calibration:
        entry["calibration"] = dataclasses.asdict(encoding.calibration)
    if not encoding.latents:
        return entry, {}
    latents_entry, tensors = encoding.latents.stored()
    return entry | {"latents": {"kind": encoding.latents.kind} | latents_entry}, tensors


def _parse_support(entry: dict[str, Any]) -> Support:
    flags = {key: fields.flag(key, value) for key, value in fields.mapping("support", entry).items() if key != "eta"}
    return Support(**flags, eta=fields.eta(entry.get("eta", 1.0)))


def _parse_material(entry: dict[str, Any]) -> dict[str, Any]:
    fields.text("material's name", fields.mapping("material", entry)["name"])
    if entry["fingerprint"] is not None:
        fields.fingerprint(entry["fingerprint"])
    fields.mapping("material's source", entry.get("source", {}))
    fields.whole("number of steps", entry.get("steps", 0))
    fields.texts("shortcomings", entry.get("shortcomings", []))
    fields.flag("holds_outside", entry.get("holds_outside", True))
    return entry


def parse_encoding(entry: dict[str, Any], tensors: Mapping[str, np.ndarray]) -> Encoding:
    latents: Latents = UNIFORM
    if "latents" in entry:
        parse = KINDS_OF_LATENTS[entry["latents"]["kind"]]
        latents = parse(entry["latents"], tensors)
    horizon = fields.number("horizon", entry.get("horizon", 0), 0, 1)
    features = fields.texts("features", entry["features"])
    gamut = parse_gamut(entry["gamut"]) if "gamut" in entry else SRGB
    calibration = parse_calibration(entry["calibration"]) if "calibration" in entry else UNCALIBRATED
    y_against_v = fields.flag("y_against_v", entry.get("y_against_v", False))
    support = _parse_support(entry["support"])
    encoding = Encoding(features, entry["output"], support, latents, horizon, y_against_v, gamut, calibration)

    known = {*FEATURES, *(f"latent.{index}" for index in range(latents.count))}
    known |= {about_normal(name, normal) for name in FEATURES for normal in range(latents.normal_count)}
    if latents.has_parallax:
        known |= OF_SHADOWS.keys()
    unknown = [name for name in encoding.features if name not in known]
    if unknown:
        raise ValueError(f"the inputs {unknown} are not known; a newer release may have written them")
    if encoding.output not in OUTPUTS:
        raise ValueError(f"the output {encoding.output!r} is not known")
    return encoding


def read_model(path: PathLike, may_be_uncaptured: bool = False) -> Model:
    """Read the model in a file, or in a run's folder. One that could not be captured has no layers."""
    path = absolute(path)
    with FORMAT.reading(path / MODEL_FILE if path.is_dir() else path) as (tensors, entries):
        encoding = parse_encoding(entries["encoding"], tensors)
        material = _parse_material(entries["material"])
        own_state = {name.removeprefix(OWN): array for name, array in tensors.items() if name.startswith(OWN)}
        if "uncaptured" in entries:
            if may_be_uncaptured:
                return Model(encoding, [], material, own_state=own_state)
            raise Uncaptured(
                f"{path} holds a network that only its own class can run, since {entries['uncaptured']}. "
                "Open it with pipeline.load(path, network=YourClass)."
            )

        depth = sum(name.startswith("layers.") for name in tensors) // 2
        layers = [DenseLayer(tensors[f"layers.{i}.weight"], tensors[f"layers.{i}.bias"]) for i in range(depth)]
        if any(weight.ndim != 2 or bias.shape != weight.shape[:1] for weight, bias in layers):
            raise ValueError("its layers do not fit together")
        latents = encoding.latents.count
        mixture = None if encoding.output == "linear" else parse_mixture(entries["mixture"], latents)
        delta = parse_delta(entries["delta"], latents) if "delta" in entries else None
        normals = [*(lobe.normal for lobe in (mixture.lobes if mixture else ())), *(delta.normals if delta else ())]
        if any(normal >= max(encoding.latents.normal_count, 1) for normal in normals):
            raise ValueError("its lobes do not fit its latents")
        if mixture and not mixture.lobes and (encoding.support.front or encoding.support.back):
            raise ValueError("it has no sampling lobes")
        plain = Model(encoding, layers).graph
        graph = parse_graph(plain.inputs, plain.layers, entries.get("graph", plain.nodes))
        return Model(encoding, layers, material, mixture, graph.nodes, own_state, delta)
