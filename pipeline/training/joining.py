"""A new material joins a collection by its code alone: the decoder, and so every other member, stays as it is."""

import dataclasses
import logging

import numpy as np
import torch
from torch import Tensor

from pipeline import spherical
from pipeline.config import compose, defaults
from pipeline.errors import PipelineError
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.kinds.choice import kind_of
from pipeline.materials.material import Material
from pipeline.model.latent_codes import Codes
from pipeline.model.model_file import Model
from pipeline.quality.verdict import POOR_SMAPE
from pipeline.references.rows import Rows
from pipeline.training.joining_limits import QUADRANTS, mismatches, ties_sides
from pipeline.training_engines import optimizers
from pipeline.training_engines.losses import mean_loss
from pipeline.training_engines.schedule import step_sizes

log = logging.getLogger(__name__)

ROWS = 4096
STARTS = 3  # the descent starts from the codes of so many of the nearest members
STEPS = 200
ADAM = {"name": "adam", "lr": 0.05, "beta1": 0.9, "beta2": 0.999, "schedule": "linear", "warmup_steps": 0}
PRIOR = 0.05  # draws a code towards the members' own, as strongly as so many rows of unit error


def _rows_to_compare(model: Model, material: Material) -> Rows:
    """Samples wherever the material or the collection is lit, since a black side must stay black too."""
    traits = material.traits
    added = {name: getattr(model.encoding.support, name) or getattr(traits.support, name) for name in QUADRANTS}
    either = dataclasses.replace(
        traits,
        support=dataclasses.replace(traits.support, **added),
        same_both_sides=traits.same_both_sides and ties_sides(model.encoding),
    )
    rows = kind_of(dataclasses.replace(material, traits=either), defaults()).dataset.known_rows(ROWS)
    return rows.at(np.random.default_rng(0).permutation(len(rows.wi))[:ROWS])


def _rows_to_fit(model: Model, rows: Rows) -> Rows:
    """If the collection cannot tell the sides apart, one lit side is fitted, in place of a mean that suits neither."""
    if not ties_sides(model.encoding):
        return rows
    is_front = rows.wi[:, 2] > 0
    return rows.at(is_front if rows.value[is_front].any() else ~is_front)


def _fit_code(net: NeuralBSDF, members: Codes, rows: Rows) -> Tensor:
    wi = torch.tensor(rows.wi)
    wo = torch.tensor(rows.wo)
    gamut = net.encoding.gamut
    target = torch.stack(gamut.from_srgb(torch.tensor(rows.value).T), dim=1).relu()

    def loss(code: Tensor) -> Tensor:
        prediction = torch.stack(gamut.from_srgb(net(wi, wo, code=code).T), dim=1)
        return mean_loss("log_l1", prediction, target) + PRIOR / len(wi) * code.square().sum()

    adam = compose({"optimizer": ADAM}).optimizer

    def descend(start: Tensor) -> Tensor:
        code = start.clone().requires_grad_()
        moments = optimizers.initial_moments(adam, start, shapes=())
        for rate in step_sizes(adam, STEPS, 0, STEPS).tolist():
            (gradient,) = torch.autograd.grad(loss(code), code)
            code.detach().sub_(rate * optimizers.direction(adam, (), moments, gradient))
        return code.detach()

    with torch.enable_grad():
        nearest = sorted(torch.tensor(members.codes), key=lambda code: float(loss(code)))[:STARTS]
        return min(map(descend, nearest), key=lambda code: float(loss(code)))


def joined(model: Model, name: str, material: Material) -> tuple[Model, float]:
    """The model with one more member, and that member's SMAPE."""
    members = model.encoding.latents
    if not isinstance(members, Codes):
        raise PipelineError("Only a collection has members. Fit one with bsdf=file bsdf.path=FOLDER_OF_MATERIAL_FILES.")
    if material.traits.textured:
        raise PipelineError(f"{name} cannot join: it is textured.")
    if name in members.names:
        raise PipelineError(f"{name} cannot join: that name is taken.")
    if material.traits.has_delta:
        raise PipelineError(f"{name} cannot join: a code alone cannot fit delta lobes. Refit the collection with it.")

    net = NeuralBSDF(model).requires_grad_(False)
    rows = _rows_to_compare(model, material)
    code = _fit_code(net, members, _rows_to_fit(model, rows))
    smape = spherical.smape(net(torch.tensor(rows.wi), torch.tensor(rows.wo), code=code).numpy(), rows.value)

    if problems := mismatches(model, material, rows, code.numpy()):
        log.warning(f"{name} does not keep its look: {'; '.join(problems)}. Refit the collection with it.")
    if smape > POOR_SMAPE:
        log.warning(f"{name} is unlike this collection's members, and joins at {smape:.0%} SMAPE. Refit with it.")

    latents = Codes((*members.names, name), np.vstack([members.codes, code.numpy()]))
    return model.replace(encoding=dataclasses.replace(model.encoding, latents=latents)), smape
