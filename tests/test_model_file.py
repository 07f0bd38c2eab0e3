import json

import numpy as np
import pytest
import torch
from helpers import random_pairs
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import pipeline


def rewritten(source, path, metadata=None, tensors=None):
    with safe_open(source, "numpy") as file:
        stored = file.metadata()
    save_file(load_file(source) | (tensors or {}), path, stored | (metadata or {}))
    return path


def test_a_model_survives_a_round_trip(fitted, tmp_path):
    net = fitted("glass").net
    net.export().save(tmp_path / "copy.safetensors")
    wi, wo = map(torch.tensor, random_pairs())
    assert torch.equal(pipeline.load(tmp_path / "copy.safetensors")(wi, wo), net(wi, wo))


def test_a_model_is_a_well_behaved_module(fitted):
    net = pipeline.load(fitted("gold").directory)
    wi, wo = (torch.tensor(w).abs().requires_grad_() for w in random_pairs(6))
    values = net(wi, wo)
    values.sum().backward()
    assert all(tensor.grad.isfinite().all() and tensor.grad.any() for tensor in (wi, wo, net.weights))
    assert net(wi[:0], wo[:0]).shape == (0, 3)
    torch.testing.assert_close(net(wi[:, None], wo[None]).diagonal().T, values)
    torch.testing.assert_close(net.double()(wi, wo).float(), values, rtol=1e-4, atol=1e-6)
    with pytest.raises(ValueError, match=r"\[\.\.\., 3\]"):
        net(wi.T, wo.T)


def test_a_model_reads_without_pytorch_or_mitsuba(fitted, python):
    script = (
        "import sys; from pipeline.model.model_file import read_model\n"
        "print(read_model(sys.argv[1]).sizes[1:], {'torch', 'mitsuba'} & set(sys.modules))"
    )
    assert "(32, 32, 32, 3) set()" in python("-c", script, fitted("gold").model_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metadata": {"format_version": "99"}}, "newer model format 99"),
        ({"metadata": {"format": "pt"}}, "not a model file"),
        ({"metadata": {"encoding": "{"}}, "damaged"),
        ({"metadata": {"encoding": json.dumps({"features": ["?"], "output": "exp", "support": {}})}}, "not known"),
        ({"tensors": {"layers.1.weight": np.zeros((32, 5), np.float32)}}, "do not fit together"),
        ({"tensors": {"layers.0.bias": np.full(32, np.nan, np.float32)}}, "not finite"),
    ],
)
def test_damaged_models_are_named(fitted, tmp_path, change, message):
    with pytest.raises(pipeline.PipelineError, match=message):
        pipeline.load(rewritten(fitted("gold").model_path, tmp_path / "m.safetensors", **change))


def test_truncated_missing_and_mistaken_models_are_named(fitted, tmp_path):
    run = fitted("gold")
    (tmp_path / "cut").write_bytes(run.model_path.read_bytes()[:-1])
    for path, message in (
        ("cut", "truncated"),
        ("absent", "does not exist"),
        (run.directory / "checkpoint.safetensors", "not a model"),
    ):
        with pytest.raises(pipeline.PipelineError, match=message):
            pipeline.load(path)
