"""The network as machine code beside a CPU's render kernel, against NumPy and against the kernel's own arithmetic."""

import gc

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest

from pipeline.model.graph import Graph
from pipeline.model.model_file import Model, read_model
from pipeline.rendering import packet_call, packet_mlp
from pipeline.rendering.packet_mlp import PacketMlp
from pipeline.rendering.plugin import register
from pipeline.runtime import drjit_threads


@pytest.fixture(autouse=True)
def needs_calls(variant):
    if not packet_call.is_available():
        pytest.skip("Kernels cannot call our code on this system.")


def random_mlp(sizes, activation, seed=0):
    """Return a PacketMlp, and the same network in NumPy."""
    graph = Graph.mlp(sizes, activation)
    weights = np.random.default_rng(seed).normal(0, 1.2 / np.sqrt(sizes[1]), graph.size).astype(np.float32)

    def in_numpy(x):
        for block in graph.blocks:
            y = x @ block.of(weights)[:-1] + block.of(weights)[-1]
            x = np.maximum(y, 0) if activation == "relu" else np.where(abs(y) < 0.5, (y + 0.5) ** 2 / 2, y.clip(0))
        return y

    return PacketMlp(graph.stages, weights), in_numpy


def columns(x):
    return [mi.Float(np.ascontiguousarray(column, np.float32)) for column in x.T]


@pytest.mark.parametrize(
    ("sizes", "activation"),
    [
        ((1, 1, 3), "relu"),
        ((11, 32, 32, 32, 3), "relu"),  # All inputs fit in one call,
        ((12, 21, 21, 3), "smelu"),  # and here one does not.
        ((35, 64, 64, 3), "smelu"),
        ((22, 130, 130, 130, 3), "relu"),  # Its units take several masks and several blocks.
    ],
)
def test_active_lanes_get_the_networks_outputs(sizes, activation):
    mlp, in_numpy = random_mlp(sizes, activation)
    rng = np.random.default_rng(1)
    x = rng.normal(size=(1001, sizes[0]))
    active = rng.random(len(x)) < np.linspace(-0.1, 1.1, len(x))  # Packets go from empty to full.
    x[~active] = np.nan
    found = np.array(mi.Vector3f(*mlp(columns(x), mi.Bool(active)))).T
    np.testing.assert_allclose(found[active], in_numpy(x[active]), atol=2e-5, rtol=1e-5)


def test_inputs_may_be_single_numbers_or_empty_but_not_of_two_lengths():
    mlp, in_numpy = random_mlp((12, 21, 21, 3), "smelu")
    x = np.full((500, 12), 0.25)
    x[:, -1] = np.linspace(-1, 1, len(x))
    found = mlp([mi.Float(0.25)] * 11 + columns(x)[-1:], mi.Bool(True))
    np.testing.assert_allclose(np.array(mi.Vector3f(*found)).T, in_numpy(x), atol=2e-5)
    assert not dr.width(mlp([mi.Float()] * 12, mi.Bool()))
    with pytest.raises(RuntimeError):
        mlp([mi.Float(1, 2)] * 11 + [mi.Float(1, 2, 3)], mi.Bool(True))


def test_its_weights_last_until_the_kernel_has_run():
    mlp, in_numpy = random_mlp((12, 21, 21, 3), "smelu")
    x = np.random.default_rng(1).normal(size=(100, 12))
    pending = mlp(columns(x), mi.Bool(True))
    del mlp
    gc.collect()
    random_mlp((12, 21, 21, 3), "smelu", seed=5)  # It would get the same memory.
    np.testing.assert_allclose(np.array(mi.Vector3f(*pending)).T, in_numpy(x), atol=2e-5)


def test_more_threads_than_desks_take_turns(monkeypatch):
    monkeypatch.setattr(packet_mlp, "DESK_COUNT", 2)
    mlp, in_numpy = random_mlp((23, 5, 3), "relu")  # No other test has this shape.
    x = np.random.default_rng(1).normal(size=(2**17, 23))
    with drjit_threads(4):
        first = mlp(columns(x), mi.Bool(True))
        second = mlp([*columns(x)[:-3], *first], mi.Bool(True))
        found = np.array(mi.Vector3f(*second)).T
    np.testing.assert_allclose(found, in_numpy(np.column_stack([x[:, :-3], in_numpy(x)])), atol=1e-4)


def test_materials_that_share_a_packet_keep_their_own_weights(fitted):
    """They differ only in their weights and widths, so Dr.Jit may join their code."""
    model = read_model(fitted("gold").model_path)
    rng = np.random.default_rng(0)
    for number, width in enumerate((8, 8, 12)):
        graph = Graph.mlp((model.graph.inputs, width, width, 3))
        other = Model.of(model.encoding, graph, rng.normal(0, 0.3, graph.size))
        other.replace(mixture=model.mixture, material=model.material).save(f"{number}.safetensors")

    def values(**properties):
        bsdfs = [mi.load_dict({"type": "neural", "filename": f"{i}.safetensors", **properties}) for i in range(3)]
        assert all(bool(bsdf.network.packet_mlp) == bool(properties) for bsdf in bsdfs)
        lane = dr.arange(mi.UInt32, 200)
        chosen = dr.zeros(mi.BSDFPtr, 200)
        for number, bsdf in enumerate(bsdfs):
            chosen = dr.select(lane % 4 == number, mi.BSDFPtr(bsdf), chosen)
        si = dr.zeros(mi.SurfaceInteraction3f, 200)
        si.wi = mi.Vector3f(0.6, 0, 0.8)
        wo = mi.warp.square_to_uniform_sphere(mi.Point2f(dr.linspace(mi.Float, 0, 1, 200), mi.Float(lane % 7) / 7))
        return np.array(chosen.eval(mi.BSDFContext(), si, wo))

    register()
    in_kernel = values()
    assert in_kernel.max() > 0
    np.testing.assert_allclose(values(shared=True), in_kernel, rtol=1e-4, atol=1e-7)
