"""Whatever is written can be read, and an edited file either works or is refused with a message."""

import json
import random
from contextlib import suppress
from pathlib import Path

import mitsuba as mi
import pytest
import safetensors.numpy
from conftest import ROOT
from helpers import random_pairs, values_of

import pipeline
from pipeline import PipelineError
from pipeline.exports.writing import export
from pipeline.model import tensor_file
from pipeline.model.latent_codes import Codes
from pipeline.model.model_file import read_model
from pipeline.references.textured.tiling import MAX_TEXELS
from pipeline.run_folder import RunFolder

FORMATS = ROOT / "tests/formats"
REMOVED = object()
VALUES = (REMOVED, None, "yes", True, -1, 0, 1.5, 1e300, 10**400, float("nan"), [], {}, [[1]])
QUICK = {"steps": 5, "batch_size": 64, "threads": 1, "engine": "eager"}


class Stored:
    """A file's metadata, to be saved with one field changed."""

    def __init__(self, path):
        self.tensors = safetensors.numpy.load_file(path)
        with safetensors.safe_open(path, "numpy") as file:
            self.metadata = file.metadata()

    def entries(self):
        return {key: json.loads(text) for key, text in self.metadata.items() if key != "format"}

    def save(self, path, field, value):
        entries = parent = self.entries()
        for key in field[:-1]:
            parent = parent[key]
        if value is REMOVED:
            del parent[field[-1]]
        else:
            parent[field[-1]] = value
        metadata = {key: json.dumps(entry) for key, entry in entries.items()}
        safetensors.numpy.save_file(self.tensors, path, metadata | {"format": self.metadata["format"]})


def fields_of(entry, prefix=()):
    """The path of every field. Of a list, only the first and last items count."""
    if isinstance(entry, dict):
        keys = sorted(entry)
    elif isinstance(entry, list) and entry:
        keys = sorted({0, len(entry) - 1})
    else:
        keys = []
    for key in keys:
        yield (*prefix, key)
        yield from fields_of(entry[key], (*prefix, key))


def some_edits(stored, count):
    edits = [(field, value) for field in fields_of(stored.entries()) for value in VALUES]
    return random.Random(0).sample(edits, min(count, len(edits)))


def use_everywhere(path):
    model = read_model(path)
    for target in ("c", "web", "onnx"):
        with suppress(PipelineError):
            export(RunFolder.finished(path), target)
    latents = model.encoding.latents
    point = {"member": latents.names[0]} if isinstance(latents, Codes) else {}
    try:
        bsdf = mi.load_dict({"type": "neural", "filename": str(path), **point})
    except RuntimeError as error:  # Mitsuba wraps what a plugin raises
        if "PipelineError: " not in str(error):
            raise
        return
    values_of(bsdf, *random_pairs(4))


@pytest.mark.parametrize("kind", ["captured", "collection", "delta", "family", "textured"])
def test_an_edited_model_works_or_is_refused(kind):
    pipeline.register()
    stored = Stored(FORMATS / f"model-2-{kind}.safetensors")
    for field, value in some_edits(stored, 25):
        stored.save("edited.safetensors", field, value)
        with suppress(PipelineError):
            use_everywhere("edited.safetensors")


@pytest.mark.parametrize(
    ("kind", "field", "value", "message"),
    [
        ("delta", ("encoding", "support", "reflects_front"), "yes", "reflects_front is 'yes', and should be true or"),
        ("delta", ("delta", "eta"), 1e300, "index of refraction"),
        ("delta", ("mixture", "albedo", 0), float("nan"), "albedo"),
        ("delta", ("material", "source"), "gold", "source"),
        ("textured", ("encoding", "latents", "is_nearest"), "false", "is_nearest"),
        ("textured", ("encoding", "latents", "to_uv"), [0] * 6, "latent texture"),
        ("family", ("mixture", "head"), None, "lobes"),
    ],
)
def test_an_edited_field_is_named(kind, field, value, message):
    Stored(FORMATS / f"model-2-{kind}.safetensors").save("edited.safetensors", field, value)
    with pytest.raises(PipelineError, match=f"edited.safetensors is damaged.*{message}"):
        read_model("edited.safetensors")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        (("step",), -1),
        (("telemetry",), []),
        (("telemetry", "train_s"), "long"),
        (("fingerprint",), {}),
        (("ending",), ["a", "b", "c", "d"]),
        (("config", "bsdf"), "gold"),
        (("config", "log_interval"), 0),
    ],
)
def test_an_edited_checkpoint_is_refused(field, value):
    Path("run").mkdir()
    Stored(FORMATS / "checkpoint-1-adam.safetensors").save("run/checkpoint.safetensors", field, value)
    with pytest.raises(PipelineError, match=r"checkpoint\.safetensors is damaged"):
        pipeline.fit(resume="run")


def test_the_largest_latent_texture_is_within_the_limit_of_a_file():
    with Path("large.safetensors").open("wb") as file:
        file.truncate(MAX_TEXELS * 16 * 4 // 3 + 2**29)  # with its MIP levels and a large network. It takes no space
    with pytest.raises(PipelineError, match="damaged"):  # and not too large
        read_model("large.safetensors")


def test_a_run_too_large_to_read_is_refused_before_it_trains(monkeypatch):
    monkeypatch.setattr(tensor_file, "MAX_BYTES", tensor_file.MAX_HEADER_BYTES + 1000)
    with pytest.raises(PipelineError, match="This run's checkpoint would have"):
        pipeline.fit("diffuse", out="run", **QUICK)
    assert not Path("run").exists()
