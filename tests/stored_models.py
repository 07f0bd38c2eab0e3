"""The model files in formats/, one of each kind, for the tests of the exports."""

import dataclasses
from pathlib import Path

from helpers import ROOT

from pipeline.exports.writing import export
from pipeline.model.latent_family import Family
from pipeline.model.model_file import read_model
from pipeline.run_folder import RunFolder

COLOUR = [0.7, 0.2, 0.4]
# How a row, the module and the plugin name a point of each kind.
KINDS = {
    "1-every-feature": ([], {}, {}),
    "2-captured": ([], {}, {}),
    "2-horizon": ([], {}, {}),
    "2-delta": ([], {}, {}),
    "2-textured": ([0, 0, 1.3], {"level": 1.3}, {"level": 1.3}),
    "2-cut-out": ([0, 0, 0], {"level": 0}, {"level": 0}),
    "2-family": (
        [0.3, *COLOUR],
        {"parameters": {"roughness": 0.3, "base_color": COLOUR}},
        {"roughness": 0.3, "base_color": {"type": "rgb", "value": COLOUR}},
    ),
    "2-collection": ([1], {"member": "gold"}, {"member": "gold"}),
    "3-bump": ([0, 0, 0], {"level": 0}, {"level": 0}),
    "3-hair": ([], {}, {}),
    "3-relief": ([0, 0, 0.6], {"level": 0.6}, {"level": 0.6}),
    "3-normals": ([0, 0, 0], {"level": 0}, {"level": 0}),
    "3-materialx": ([0, 0, 0.4], {"level": 0.4}, {"level": 0.4}),
    "4-axes": ([0, 0, 0], {"level": 0}, {"level": 0}),
    "4-coat": ([0, 0, 0], {"level": 0}, {"level": 0}),
    "4-gamut": ([], {}, {}),
    "4-calibration": ([], {}, {}),
}


def stored(kind):
    return ROOT / f"tests/formats/model-{kind}.safetensors"


def with_keys(*keys):
    """Write the stored family with other names for its two parameters, and return its path."""
    model = read_model(stored("2-family"))
    ranges = tuple(entry._replace(key=key) for entry, key in zip(model.encoding.latents.ranges, keys, strict=True))
    path = Path("renamed.safetensors").absolute()
    model.replace(encoding=dataclasses.replace(model.encoding, latents=Family(ranges))).save(path)
    return path


def exported(kind, target, **more):
    return export(RunFolder.finished(stored(kind)), target, Path(target).absolute(), **more)
