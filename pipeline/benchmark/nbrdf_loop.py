"""NBRDF's recipe as a hand-written loop, until it reaches an error: `python -m ... MATERIAL GOAL SECONDS`."""

import sys
import time

import mitsuba as mi
import numpy as np
import torch
from torch import nn

from pipeline.benchmark.measures import half_difference_pairs, log_error
from pipeline.config import material_setting
from pipeline.materials import spherical
from pipeline.materials.material import load_material
from pipeline.materials.surface import on_host

SAMPLES, BATCH, RATE = 800_000, 512, 5e-4


def inputs_of(wi: np.ndarray, wo: np.ndarray) -> torch.Tensor:
    h = (wi + wo) / np.linalg.norm(wi + wo, axis=1, keepdims=True)
    (sin_h, _, cos_h), (x, y, z) = (spherical.turned(w, -np.arctan2(h[:, 1], h[:, 0])).T for w in (h, wo))
    return torch.tensor(np.column_stack([sin_h, 0 * x, cos_h, cos_h * x - sin_h * z, y, sin_h * x + cos_h * z]))


def main(name: str, goal: float, seconds: float) -> None:
    """Prints the error that it reached, and the seconds that it spent on looking at it."""
    mi.set_variant("llvm_ad_rgb")
    torch.set_num_threads(1)  # its fastest
    torch.manual_seed(0)
    material, started, looking = load_material(material_setting(name)), time.perf_counter(), 0.0
    wi, wo = half_difference_pairs(np.random.default_rng(0), SAMPLES)
    x, cosines, values = (
        inputs_of(wi, wo),
        torch.tensor(wo[:, 2:]),
        torch.tensor(on_host(material.surface.target, wi, wo)[0]),
    )
    net = nn.Sequential(nn.Linear(6, 21), nn.ReLU(), nn.Linear(21, 21), nn.ReLU(), nn.Linear(21, 3))
    adam, error = torch.optim.Adam(net.parameters(), RATE, fused=True), np.inf
    while error > goal and not (looking and time.perf_counter() - started > seconds):
        for rows in torch.randperm(len(x)).split(BATCH):
            adam.zero_grad()
            ((net(x[rows]).expm1() * cosines[rows]).log1p() - values[rows].log1p()).abs().mean().backward()
            adam.step()
        paused = time.perf_counter()
        error = log_error(material, lambda wi, wo: net(inputs_of(wi, wo)).expm1().relu().detach().numpy() * wo[:, 2:])
        looking += time.perf_counter() - paused
    print(error, looking)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), float(sys.argv[3]))
