"""A new material joins a collection by its code alone: the decoder, and so every other member, stays as it is."""

import dataclasses
import logging

import numpy as np
import torch

from pipeline.backends.pytorch import NeuralBSDF
from pipeline.engines.losses import mean_loss
from pipeline.errors import PipelineError
from pipeline.materials import spherical
from pipeline.materials.material import Material
from pipeline.model.latents import Codes
from pipeline.model.model_file import Model
from pipeline.quality.metrics import POOR_SMAPE
from pipeline.sampling.whole import Whole

log = logging.getLogger(__name__)

ROWS, STARTS, STEPS, RATE = 4096, 3, 200, 0.05
PRIOR = 0.05  # draws a code to the members' own, by as much as so many rows of unit error


def joined(model: Model, name: str, material: Material) -> tuple[Model, float]:
    """The model with one more member, and that member's SMAPE on the rows that its code was fitted to."""
    if not isinstance(codes := model.encoding.latents, Codes):
        raise PipelineError("Only a collection has members. Fit one with bsdf=file bsdf.path=FOLDER_OF_MATERIAL_FILES.")
    if name in codes.names or material.traits.textured:
        raise PipelineError(
            f"{name} cannot join: {'it is textured' if material.traits.textured else 'that name is taken'}."
        )
    if material.traits.has_delta:
        raise PipelineError(f"{name} cannot join: a code alone cannot fit delta lobes. Refit the collection with it.")
    rows = material.table or Whole(material).held_out(ROWS, seed=1)
    rows = rows.at(np.random.default_rng(0).permutation(len(rows.wi))[:ROWS])
    net, (wi, wo, value) = NeuralBSDF(model).requires_grad_(False), map(torch.tensor, rows[:3])

    def error(code: torch.Tensor) -> torch.Tensor:
        return mean_loss("log_l1", net(wi, wo, code=code), value) + PRIOR / len(wi) * code.square().sum()

    def descended(start: torch.Tensor) -> torch.Tensor:
        adam = torch.optim.Adam([code := start.clone().requires_grad_()])
        for step in range(STEPS):
            adam.param_groups[0]["lr"] = RATE * (1 - step / STEPS)
            adam.zero_grad()
            error(code).backward()
            adam.step()
        return code.detach()

    with torch.enable_grad():
        nearest = sorted(torch.tensor(codes.codes), key=lambda code: float(error(code)))[:STARTS]
        code = min(map(descended, nearest), key=lambda code: float(error(code)))
    latents = Codes((*codes.names, name), np.vstack([codes.codes, code.numpy()]))
    grown = model.replace(encoding=dataclasses.replace(model.encoding, latents=latents))
    smape = spherical.smape(net(wi, wo, code=code).numpy(), rows.value)
    if smape > POOR_SMAPE:
        log.warning(f"{name} is unlike this collection's members, and joins at {smape:.0%} SMAPE. Refit with it.")
    return grown, smape
