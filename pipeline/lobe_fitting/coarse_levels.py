"""Rebuilding a latent texture's coarser levels, after a user has trained the model further.

A coarse texel stands for the mean of the BSDF over its block. It is *stale* if the BSDF there has changed, and the user
has not trained that texel too. A stale texel first moves as its block did on average. A head then corrects it, until
the network gives the block's mean there. The head learns from a fixed number of samples, whatever the size.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from pipeline import spherical
from pipeline.frameworks import arrays
from pipeline.frameworks.pytorch import TORCH, NeuralBSDF, run
from pipeline.lobe_fitting.own_samples import own_samples, random_views
from pipeline.model.delta_sampling import delta_lobes
from pipeline.model.features import Geometry
from pipeline.model.head import HeadTask
from pipeline.model.latent_texture import LatentTexture
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY, Array, Ops
from pipeline.model.optics import ShadingFrame
from pipeline.training_engines.head_training import on_one_thread, train_head
from pipeline.training_engines.losses import mean_loss

SAMPLES = 2**16
TAPS = 8  # in the mean over a block
WIDTHS = (32, 32)
STEPS = 300
BATCH = 2048
CORRECTION = 0.1  # of a channel's range, for each unit of the head's output
DELTA_WEIGHT = 20.0  # of the delta lobes' squared error, against the smooth part's loss
TEXELS_AT_A_TIME = 2**16
HIGHEST_BYTE = 255


class _Levels(NamedTuple):
    """What is known of each texel from level 1 on. Channels run from 0 to 1."""

    is_trained: Tensor  # [texels]: by the user
    is_stale: Tensor  # [texels]
    start: Tensor  # [channels, texels]: the texel, moved as its block has
    block: Tensor  # [numbers, texels]: its block's mean, spread and move, and its level


def _images(texture: LatentTexture, units: LatentTexture) -> list[Tensor]:
    """Return each level [channels, height, width], where 0 and 1 are the ends of the channels of `units`."""
    factor = torch.tensor(np.divide(texture.scale, units.scale) / HIGHEST_BYTE).float()
    shift = torch.tensor(np.subtract(texture.offset, units.offset) / units.scale / HIGHEST_BYTE).float()
    return [(torch.tensor(level) * factor + shift).permute(2, 0, 1) for level in texture.levels()]


def _differs(first: Tensor, second: Tensor, steps: float) -> Tensor:
    """Tell which texels of two images are more than so many bytes apart."""
    return ((first - second).abs() > steps / HIGHEST_BYTE).any(dim=0)


def _is_trained(new: Tensor, old: Tensor) -> Tensor:
    """Tell which texels a gradient has reached. Weight decay, which shrinks all of them alike, does not count."""
    decay = (new / old)[old > 0.25].median().nan_to_num(1.0)
    return _differs(new, old, 0.6) & _differs(new, decay * old, 1.0)


def _survey(new: LatentTexture, old: LatentTexture, has_new_weights: bool) -> _Levels:
    """Compare the two textures, from the finest level to the coarsest."""
    (mean, *new_levels), (old_finest, *old_levels) = _images(new, new), _images(old, new)
    mean_square = mean.square()
    move = mean - old_finest
    has_changed = _differs(mean, old_finest, 0.6) | has_new_weights

    levels = []
    for level, (texels, old_texels) in enumerate(zip(new_levels, old_levels, strict=True), start=1):
        size = (texels.shape[1], texels.shape[2])
        mean, mean_square, move = (adaptive_avg_pool2d(image, size) for image in (mean, mean_square, move))
        has_changed = adaptive_avg_pool2d(has_changed[None].float(), size)[0] > 0

        is_trained = _is_trained(texels, old_texels)
        is_stale = has_changed & ~is_trained
        move = torch.where(is_stale, move, texels - old_texels)
        has_changed |= is_trained

        spread = (mean_square - mean.square()).relu().sqrt()
        block = torch.cat([2 * mean - 1, 4 * spread, 2 * move, torch.full((1, *size), level / 4 - 1)])
        found = (is_trained, is_stale, (old_texels + move).clamp(0, 1), block)
        levels.append([image.flatten(-2) for image in found])
    return _Levels(*(torch.cat(parts, dim=-1) for parts in zip(*levels, strict=True)))


class _Rebuilder:
    """Its texels are numbered from the first of level 1."""

    def __init__(self, model: Model, texture: LatentTexture, levels: _Levels) -> None:
        self.texture = texture
        self.grid = texture.grid
        self.levels = levels
        self.rng = np.random.default_rng(0)
        # Normals and heights have a meaning of their own, so the head leaves them.
        self.columns = slice(texture.normal_channels, len(texture.scale) - texture.fixed_channels)
        self.model = self._with_stale(model, levels.start[:, levels.is_stale])
        self.net = NeuralBSDF(self.model).requires_grad_(False)

    def _with_stale(self, model: Model, values: Tensor) -> Model:
        """Return the model with these values [channels, stale texels]."""
        texels = self.texture.texels.copy()
        texels[self.grid.starts[1] :][self.levels.is_stale.numpy()] = np.rint(HIGHEST_BYTE * values.T.numpy())
        latents = model.encoding.latents.with_texture(dataclasses.replace(self.texture, texels=texels))
        return model.replace(encoding=dataclasses.replace(model.encoding, latents=latents))

    def _texel_at(self, u: np.ndarray, v: np.ndarray, level: np.ndarray) -> np.ndarray:
        """Return the texel that holds each uv, at whole levels from 1 on."""
        width, height = np.array(self.grid.sizes)[level].T
        s, t = self.grid.to_square(u, v)
        column = np.floor(s * width).astype(int) % width
        row = np.floor(t * height).astype(int) % height
        return np.array(self.grid.starts)[level] - self.grid.starts[1] + row * width + column

    def _stale_blocks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the column and row [N, 2] of random stale texels, and their levels [N]. Each level gets as many."""
        stale = np.flatnonzero(self.levels.is_stale.numpy()) + self.grid.starts[1]
        of_stale = np.searchsorted(self.grid.starts, stale, side="right") - 1
        chance = 1 / np.bincount(of_stale)[of_stale]
        chosen = self.rng.choice(len(stale), SAMPLES, p=chance / chance.sum())
        level = of_stale[chosen]
        row, column = np.divmod(stale[chosen] - np.array(self.grid.starts)[level], np.array(self.grid.sizes)[level, 0])
        return np.column_stack([column, row]), level

    def _point(self, place: np.ndarray, level: np.ndarray) -> np.ndarray:
        """Return the points [N, 3] at places [N, 2] that are counted in their levels' texels."""
        square = place / np.array(self.grid.sizes)[level]
        return np.column_stack([*self.grid.from_square(*square.T), level]).astype(np.float32)

    def _tap(self, corner: np.ndarray, level: np.ndarray) -> np.ndarray:
        """Return a random texel's centre in each block: on level 0, or on a level in between that the user trained."""
        sizes = np.array(self.grid.sizes)
        in_square = (corner + self.rng.random(corner.shape)) / sizes[level]

        def centre_at(finer: int) -> np.ndarray:
            return self._point(np.floor(in_square * sizes[finer]) + 0.5, np.full_like(level, finer))

        point = centre_at(0)
        for between in range(1, level.max()):
            centre = centre_at(between)
            texel = self._texel_at(centre[:, 0], centre[:, 1], np.full_like(level, between))
            is_trained = self.levels.is_trained.numpy()[texel] & (between < level)
            point[is_trained] = centre[is_trained]
        return point

    def _delta_weights(self, wi: Tensor, latents: Sequence[Tensor]) -> Tensor:
        """Return the energies [K, N] of the delta lobes for wi [3, N], or zeros if there are none."""
        delta = self.model.delta
        if not delta:
            return torch.zeros_like(wi)
        view = self.model.encoding.support.turned(TORCH, wi, wi)
        flat = Geometry(TORCH, view, view, delta.eta, latents)
        lobes, smooth = delta_lobes(delta, flat, ShadingFrame(self.texture.tilts), run)
        return torch.stack([*(channel for lobe in lobes for channel in lobe.weight), smooth])

    def _head_inputs(self, texels: Tensor) -> Tensor:
        return torch.cat([2 * self.levels.start[:, texels] - 1, self.levels.block[:, texels]])

    def rebuilt(self) -> Model:
        """Return the model with new stale texels."""
        corner, level = self._stale_blocks()
        centre = self._point(corner + 0.5, level)
        views = random_views(self.model, self.rng, SAMPLES)
        drawn = own_samples(self.model, centre, views, self.rng)
        is_lit = drawn.energy.max(axis=1, keepdims=True) > 0
        directions = np.where(is_lit, drawn.wo, spherical.uniform_sphere(self.rng, SAMPLES))
        wi = torch.tensor(views).float()
        wo = torch.tensor(directions).float()

        # The goal is the mean over each block.
        values = []
        weights = []
        for _ in range(TAPS):
            at_tap = self.net.latents_at(torch.from_numpy(self._tap(corner, level)), wi)
            values.append(self.net.predict(*self._encoded(wi, wo, at_tap)))
            weights.append(self._delta_weights(wi.T, at_tap))
        mean_value = torch.stack(values).mean(dim=0)
        mean_weights = torch.stack(weights).mean(dim=0)

        # Find the texel that each sample reads. With parallax, that is not the one under its point.
        latents = self.model.encoding.latents
        u, v, read_level, *_ = latents.moved(NUMPY, list(centre.T), list(views.T), arrays.fetching(latents))
        texels = torch.from_numpy(self._texel_at(u, v, np.maximum(np.rint(read_level).astype(int), 1)))
        start = self.levels.start[self.columns][:, texels]
        at_centre = self.net.latents_at(torch.from_numpy(centre), wi)
        inputs, scale = self._encoded(wi, wo, at_centre)
        stacked = torch.stack(at_centre)

        # A change of a channel is one of its latent, and so of one input of the network.
        names = [f"latent.{index}" for index in range(len(stacked))]
        to_latents = torch.eye(len(stacked))[:, self.columns] * stacked.new_tensor(self.texture.scale[self.columns])
        to_inputs = torch.tensor([[float(x == name) for name in names] for x in self.model.encoding.features])

        def error(ops: Ops, outputs: Sequence[Array], targets: Sequence[Array]) -> Array:
            rows = targets[0].long()
            corrected = (start[:, rows] + CORRECTION * torch.stack(list(outputs))).clamp(0, 1)
            change = to_latents @ (HIGHEST_BYTE * (corrected - start[:, rows])) * self.levels.is_stale[texels[rows]]
            value = self.net.predict(inputs[:, rows] + to_inputs @ change, scale[rows])
            of_deltas = self._delta_weights(wi[rows].T, list(stacked[:, rows] + change)) - mean_weights[:, rows]
            return mean_loss("unbiased", value, mean_value[:, rows]) + DELTA_WEIGHT * of_deltas.square().mean()

        # This error runs the whole network, which is too much to record. A row's one target is its number.
        of_texels = list(self._head_inputs(texels).numpy())
        task = HeadTask(of_texels, [np.arange(SAMPLES)], error, WIDTHS, [0.0] * len(start), STEPS, BATCH)
        head = train_head(task, engine="eager")
        stale = self.levels.is_stale.nonzero()[:, 0]
        outputs = [head(arrays.run, list(self._head_inputs(x).numpy())) for x in stale.split(TEXELS_AT_A_TIME)]
        corrected = self.levels.start[:, stale]
        corrected[self.columns] += CORRECTION * torch.from_numpy(np.concatenate(outputs, axis=1))
        return self._with_stale(self.model, corrected.clamp(0, 1))

    def _encoded(self, wi: Tensor, wo: Tensor, latents: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the network's inputs and its scale, for directions [N, 3]."""
        inputs, scale = self.model.encoding.encode(TORCH, wi.T.contiguous(), wo.T.contiguous(), latents)
        return torch.stack(inputs), scale


@on_one_thread()
def with_rebuilt_levels(model: Model, old: LatentTexture, has_new_weights: bool) -> Model:
    """Return the model with no stale texels. `old` is its texture as it was before the user trained it."""
    texture = model.encoding.latents.texture
    assert texture
    if len(texture.grid.sizes) == 1:
        return model
    levels = _survey(texture, old, has_new_weights)
    return _Rebuilder(model, texture, levels).rebuilt() if levels.is_stale.any() else model
