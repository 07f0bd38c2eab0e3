"""What a fit costs beside its source: the time of one evaluation, and the bytes that a renderer must hold.

A network of over 10,000 weights is timed in the plugin's `shared` form, because it would be slow to compile.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.domains.base import Domain
from pipeline.frameworks import traced, traced_latents
from pipeline.frameworks.host import to_device
from pipeline.materials.material import Material
from pipeline.model.model_file import DenseLayer, Model
from pipeline.readers.descriptions import dictionary
from pipeline.references.plugins import bytes_in_file
from pipeline.rendering.network import TracedNetwork
from pipeline.runtime import device_of

# The evaluations in one timed kernel. On a CPU they are one of Dr.Jit's blocks, so they run on one thread.
LANES = {"cpu": 2**14, "cuda": 2**20}
LAUNCHES = 3  # The quickest one counts.
MAX_COMPILED_WEIGHTS = 10_000  # A larger network would take many seconds to compile, so it is timed as `shared`.


class Cost(NamedTuple):
    """Each is None where it does not apply. A run's summary stores the others under the same names."""

    model_bytes: int
    source_bytes: int | None = None
    model_ns: float | None = None
    source_ns: float | None = None

    def as_dict(self) -> dict[str, float]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def describe(self) -> str:
        """Return it as a line for the console."""
        parts = []
        if self.model_ns is not None:
            of_source = "" if self.source_ns is None else f" (the material's: {self.source_ns:,.1f} ns)"
            parts.append(f"{self.model_ns:,.1f} ns an evaluation{of_source}")
        of_source = "" if self.source_bytes is None else f" (the material's: {self.source_bytes:,})"
        parts.append(f"{self.model_bytes:,} bytes{of_source}")
        return f"Cost: {', '.join(parts)}"


def _values_of(parameters: "mi.SceneParameters") -> Iterator[object]:
    """Yield each parameter's value. Indexing would fail on one that is None, as `hair` has."""
    for value, value_type, node, _ in parameters.properties.values():
        yield value if value_type is None else parameters.get_property(value, value_type, node)


def _bytes_of_parameter(value: object) -> int:
    if isinstance(value, dr.ArrayBase):
        return math.prod(value.shape) * dr.itemsize_v(value)
    return np.float32().nbytes if isinstance(value, float) else 0


def model_bytes(path: Path, model: Model) -> int:
    """Return the size of a model's file, without its copy of a user's module, which no renderer reads."""
    return path.stat().st_size - sum(array.nbytes for array in model.own_state.values())


def source_bytes(material: Material) -> int | None:
    """Count a material's parameters, decoded textures and meshes, and its files of measurements."""
    total = sum(map(_bytes_of_parameter, _values_of(material.surface.reference.held_parameters())))
    plugins = dictionary.plugins(material.description or {})
    readers = {plugin.get("filename"): plugin for plugin in plugins if plugin.get("type") != "bitmap"}
    total += sum(bytes_in_file(plugin) for name, plugin in readers.items() if name and Path(name).is_file())
    if not (total or material.description) and Path(material.source.get("path", "")).is_file():
        total = Path(material.source["path"]).stat().st_size
    return total or None  # Nothing is known of a user's own code.


def _stand_in(model: Model) -> Model:
    """Return a model that takes as long, and whose numbers depend only on its shape.

    The numbers are compiled into the kernel. With these, Dr.Jit finds that kernel in its cache after the first fit.
    """
    if model.graph.tables:  # Its numbers decide where it reads, and so how long that takes.
        return model
    rng = np.random.default_rng(0)
    layers = [
        DenseLayer(*(rng.uniform(-0.1, 0.1, array.shape).astype(np.float32) for array in layer))
        for layer in model.layers
    ]
    latents = model.encoding.latents
    if texture := latents.texture:
        channels = len(texture.scale)
        texture = dataclasses.replace(texture, scale=(1 / 255,) * channels, offset=(-0.5,) * channels)
        latents = latents.with_texture(texture)
    return model.replace(layers=layers, encoding=dataclasses.replace(model.encoding, latents=latents))


def _nanoseconds(evaluate: Callable[[], "mi.Color3f"], lanes: int) -> float:
    """Return the kernels' time for each lane. Tracing and compiling are no part of it."""
    milliseconds = []
    with dr.scoped_set_flag(dr.JitFlag.KernelHistory, True):
        for _ in range(LAUNCHES):
            dr.kernel_history_clear()
            dr.eval(evaluate())
            milliseconds.append(sum(kernel["execution_time"] for kernel in dr.kernel_history([dr.KernelType.JIT])))
    return 1e6 * min(milliseconds) / lanes


def evaluation_times(model: Model, domain: Domain) -> tuple[float, float | None]:
    """Return the nanoseconds that the model and its source take, at the same random points and directions."""
    lanes = LANES[device_of(mi.variant())]
    rng = np.random.default_rng(7)
    support = model.encoding.support
    wi, wo = (spherical.uniform_sphere(rng, lanes) for _ in range(2))
    wi[:, 2] = np.abs(wi[:, 2]) * (1 if support.front else -1)
    if not (support.reflects and support.transmits):
        wo[:, 2] = np.copysign(wo[:, 2], wi[:, 2] if support.reflects else -wi[:, 2])
    wi, wo = to_device(wi), to_device(wo)
    points = domain.held_out(rng, lanes)
    dr.eval(points.coordinates, points.surface.uv)

    is_shared = model.graph.size_without_tables > MAX_COMPILED_WEIGHTS
    network = TracedNetwork(model, trainable=False, shared=is_shared)
    model = _stand_in(model)
    if not network.packet_mlp:  # That compiles no weights in, and its time depends on them.
        network = TracedNetwork(model, trainable=False, shared=is_shared)
    texels = traced_latents.upload(model.encoding.latents)

    def evaluate_model() -> "mi.Color3f":
        latents = traced_latents.latents_at(model.encoding.latents, points.coordinates, texels, is_render=True, view=wi)
        inputs, scale = model.encoding.encode(traced.RENDERING, wi, wo, latents)
        return network.value(inputs, scale, model.encoding.gains(traced.RENDERING, wi), mi.Bool(True))

    model_ns = _nanoseconds(evaluate_model, lanes)
    if not points.surface.reference.can_estimate:  # Such is a table, or a simulator that only scatters.
        return model_ns, None
    return model_ns, _nanoseconds(lambda: points.surface.raw(wi, wo), lanes)
