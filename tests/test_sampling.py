import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
import torch
from gpu_materials import gltf, layered, materialx
from helpers import PRESETS, preset, python_bsdf

from pipeline import spherical
from pipeline.config import compose, defaults
from pipeline.frameworks.host import on_host
from pipeline.kinds.choice import kind_of
from pipeline.materials.single import load_material
from pipeline.model.encoding import SLICE
from pipeline.sampling import handoff
from pipeline.sampling.inputs import choose_encoding
from pipeline.sampling.stream import Stream
from pipeline.telemetry.kernels import KernelMonitor
from pipeline.training.resources import kernel_history

DEVICES = [pytest.param("cpu"), pytest.param("cuda", marks=pytest.mark.gpu)]


def stream_of(material, batch_size=256, steps_per_launch=4, seed=0):
    return Stream(
        kind_of(material, defaults()).dataset, choose_encoding(material.traits), batch_size, steps_per_launch, seed
    )


def chunk(stream, index):
    return stream.hand_off(stream.launch(index))


@pytest.mark.parametrize("device", DEVICES)
def test_pytorch_reads_drjits_own_memory(device):
    stream = stream_of(preset("gold"))
    buffer = stream.launch(0)
    with kernel_history():
        dr.kernel_history_clear()
        tensor = stream.hand_off(buffer)
        assert dr.kernel_history() == []
    assert tensor.device.type == device
    assert tensor.data_ptr() == torch.from_dlpack(buffer).data_ptr()
    tensor[0, 0, 0] = 42
    assert buffer[0] == 42


@pytest.mark.parametrize("make", [lambda: {"type": "roughconductor"}, layered, materialx, gltf])
def test_a_materials_kernels_do_not_depend_on_the_number_of_samples(make):
    surface = load_material(make()).surface

    def kernels(count):
        rng = np.random.default_rng(0)
        wi, wo = spherical.uniform_pairs(rng, count)
        with kernel_history():
            on_host(surface.sample, wi, rng.random(count), rng.random((count, 2)))
            on_host(surface.target, wi, wo)
            launched = dr.kernel_history([dr.KernelType.JIT])
        return [kernel["hash"] for kernel in launched if kernel["operation_count"] > 20]  # The others only copy.

    kernels(50)  # The first call evaluates what the material had left pending.
    assert kernels(100) == kernels(300) != []


@pytest.mark.parametrize("count", [1, 3, 9])
def test_columns_land_in_their_places(count):
    index = dr.arange(mi.Float, count)
    buffer = handoff.pack_rows([index, index + 100, mi.Float(7), -index], count)
    dr.eval()
    assert handoff.to_torch(buffer, (count, 4)).tolist() == [[i, i + 100, 7, -i] for i in range(count)]


@pytest.mark.parametrize("batch_size", [1, 3, 9])
@pytest.mark.parametrize("steps_per_launch", [1, 3])
def test_slice_rows_hold_direction_target_and_scale(batch_size, steps_per_launch):
    stream = Stream(
        kind_of(preset("diffuse"), compose({"experiment": "slice"})).dataset,
        SLICE,
        batch_size,
        steps_per_launch,
        seed=0,
    )
    rows = torch.cat([chunk(stream, index) for index in range(8)]).flatten(0, 1)
    assert rows[:, :3].norm(dim=1).numpy() == pytest.approx(1, abs=1e-5)
    expected = rows[:, 2:3].clamp(min=0) * torch.tensor([0.2, 0.25, 0.7]) / np.pi
    assert expected.any()
    torch.testing.assert_close(rows[:, 3:6], expected)
    assert (rows[:, 6] == 1).all()


@pytest.mark.parametrize("device", DEVICES)
def test_a_tensor_outlives_later_launches_and_updates(device):
    stream = stream_of(preset("gold"))
    buffer = stream.launch(0)
    tensor = stream.hand_off(buffer)
    copy = tensor.clone()
    buffer += 1
    dr.eval(buffer)
    del buffer
    for index in range(1, 6):
        chunk(stream, index)
    assert torch.equal(tensor, copy)


def test_a_chunk_depends_only_on_seed_and_index():
    material = preset("plastic")
    first, second, neighbour = stream_of(material), stream_of(material), stream_of(material, seed=1)
    chunks = [chunk(first, index) for index in range(3)]
    assert torch.equal(chunk(second, 2), chunks[2])
    assert not torch.equal(chunks[0], chunks[1])
    assert not any(
        torch.equal(chunk(neighbour, 0), other) or torch.equal(chunk(neighbour, 1), other) for other in chunks
    )


@pytest.mark.parametrize("name", PRESETS)
def test_each_launch_is_one_kernel_with_the_same_source(name):
    stream = stream_of(preset(name))
    with kernel_history():
        monitor = KernelMonitor()
        batches = [chunk(stream, index) for index in range(5)]
        assert monitor.drain() == (5, 1)
    scale = batches[0][..., len(stream.encoding.features) + 3]
    assert batches[0].isfinite().all()
    assert (scale > 0).float().mean() > 0.7


def test_values_that_are_not_finite_are_masked():
    material = load_material(python_bsdf(lambda si, wo: dr.select(wo.x > 0.5, dr.nan, wo.z)))
    stream = stream_of(material)
    rows = chunk(stream, 0).flatten(0, 1)[:, len(stream.encoding.features) :]
    masked = rows[:, 3] == 0
    assert 0.1 < masked.float().mean() < 0.4
    assert material.traits.unknown_share == pytest.approx(0.25, abs=0.08)
    assert not rows[masked].any()
    torch.testing.assert_close(rows[:, 0], rows[:, 3])
