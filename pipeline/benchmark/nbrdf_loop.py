"""NBRDF's recipe (Sztrajman et al. 2021) as a hand-written loop, which trains until it reaches a log error.

Run it as `python -m pipeline.benchmark.nbrdf_loop MATERIAL GOAL SECONDS`.
"""

import sys
import time

import mitsuba as mi
import numpy as np
import torch
from torch import nn

from pipeline import spherical
from pipeline.benchmark.measures import half_difference_pairs, log_error, values_of
from pipeline.config import material_setting
from pipeline.materials.single import load_material

SAMPLES = 800_000
BATCH = 512
RATE = 5e-4


def inputs_of(wi: np.ndarray, wo: np.ndarray) -> torch.Tensor:
    """Return NBRDF's inputs [N, 6] for wi and wo [N, 3]: the half vector, and then the difference vector."""
    half = wi + wo
    half /= np.linalg.norm(half, axis=1, keepdims=True)

    # Turn both about the normal, until the half vector lies in the xz plane.
    phi_h = np.arctan2(half[:, 1], half[:, 0])
    sin_h, _, cos_h = spherical.turned(half, -phi_h).T
    x, y, z = spherical.turned(wo, -phi_h).T

    # The difference vector is wo after the further turn that takes the half vector to the normal.
    half_columns = [sin_h, np.zeros_like(sin_h), cos_h]
    difference_columns = [cos_h * x - sin_h * z, y, sin_h * x + cos_h * z]
    return torch.tensor(np.column_stack(half_columns + difference_columns))


def main(name: str, goal: float, seconds: float) -> None:
    """Train whole epochs until the log error is at most `goal`, or `seconds` have passed.

    It prints the error that it reached and the seconds that it spent on scoring, which the race does not count.
    """
    mi.set_variant("llvm_ad_rgb")
    torch.set_num_threads(1)  # More threads only slow so small a network down.
    torch.manual_seed(0)
    material = load_material(material_setting(name))
    deadline = time.perf_counter() + seconds

    # The recipe draws its samples once.
    wi, wo = half_difference_pairs(np.random.default_rng(0), SAMPLES)
    inputs = inputs_of(wi, wo)
    cosines = torch.tensor(wo[:, 2:])
    log_targets = torch.tensor(values_of(material)(wi, wo)).log1p()

    # The network predicts log(1 + f).
    net = nn.Sequential(nn.Linear(6, 21), nn.ReLU(), nn.Linear(21, 21), nn.ReLU(), nn.Linear(21, 3))
    adam = torch.optim.Adam(net.parameters(), RATE, fused=True)

    @torch.no_grad()
    def fit(wi: np.ndarray, wo: np.ndarray) -> np.ndarray:
        return net(inputs_of(wi, wo)).expm1().relu().numpy() * wo[:, 2:]

    scoring_seconds = 0.0
    while True:
        for rows in torch.randperm(len(inputs)).split(BATCH):
            predicted = net(inputs[rows]).expm1() * cosines[rows]
            loss = (predicted.log1p() - log_targets[rows]).abs().mean()
            adam.zero_grad()
            loss.backward()
            adam.step()

        scoring_started = time.perf_counter()
        error = log_error(material, fit)
        scoring_seconds += time.perf_counter() - scoring_started
        if error <= goal or time.perf_counter() > deadline:
            break
    print(error, scoring_seconds)


if __name__ == "__main__":
    main(name=sys.argv[1], goal=float(sys.argv[2]), seconds=float(sys.argv[3]))
