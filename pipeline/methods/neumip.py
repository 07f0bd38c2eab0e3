"""`experiment=neumip`: NeuMIP (Kuznetsov et al. 2021). This is our reading of the paper, and not the authors' code.

A small network turns a texture and the view into a depth, by which the look-up moves: the *neural offset*. A pyramid of
independent textures is read there, and a second network decodes the result.

It departs from the paper in these ways:
- The paper blurs its textures early in training, so that the offset finds its way. We jitter the look-up, which costs
  nothing for the texels that a batch does not read.
- The networks read the z of each direction too, so that they can tell the two sides apart.
- The output is exponential and fades towards the horizon. The samples, the loss and the optimizers are the trainer's.
- A uniform material has no textures, so only the decoder is left.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

DEPTH_UNIT = 8.0  # in texels
MIN_COSINE = 0.25  # A view that grazes more moves the look-up no further.
FIRST_JITTER = 8.0  # in texels


def mlp(*sizes: int) -> nn.Sequential:
    layers = [layer for shape in pairwise(sizes) for layer in (nn.Linear(*shape), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Pyramid(nn.Module):
    """Textures that repeat, each half as wide as the one before. One table holds the texels of all."""

    def __init__(self, size: tuple[int, int], levels: int, channels: int) -> None:
        super().__init__()
        sizes = (torch.tensor(size) >> torch.arange(levels)[:, None]).clamp(min=1)
        counts = sizes.prod(dim=1)
        self.sizes = nn.Buffer(sizes.float())
        self.starts = nn.Buffer(counts.cumsum(dim=0) - counts)
        self.texels = nn.Embedding(int(counts.sum()), channels)
        nn.init.zeros_(self.texels.weight)

    def forward(self, uv: Tensor, level: Tensor) -> Tensor:
        """Interpolate [N, channels] at uv [N, 2], within whole levels [N]."""
        size = self.sizes[level][..., None]
        place = uv[..., None] * size - 0.5
        taps = place.floor() + torch.arange(2, device=uv.device)  # [N, the two axes, two texels along each]
        along_u, along_v = (1 - (place - taps).abs()).unbind(dim=1)
        x, y = (taps - (taps / size).floor() * size).long().unbind(dim=1)
        rows = (self.starts[level][:, None] + y * size[:, 0].long())[:, :, None] + x[:, None]
        weights = along_v[:, :, None] * along_u[:, None]
        return (weights.flatten(1)[..., None] * self.texels(rows.flatten(1))).sum(dim=1)


class NeuMip(nn.Module):
    """Its inputs are wi, wo, u, v and the level. The jitter halves every `half_life` steps."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        texture_size: tuple[int, int] | None = None,
        channels: int = 7,
        width: int = 25,
        depth: int = 3,
        half_life: float = 300.0,
    ) -> None:
        super().__init__()
        self.is_textured = texture_size is not None
        self.decoder = mlp(6 + channels * self.is_textured, *[width] * depth, outputs)
        if texture_size:
            self.last_level = max(texture_size).bit_length() - 1
            self.pyramid = Pyramid(texture_size, self.last_level + 1, channels)
            self.offset_texture = Pyramid(texture_size, 1, channels)
            self.offset = mlp(3 + channels, *[width] * depth, 1)
            self.texel = nn.Buffer(1 / torch.tensor(texture_size))
            self.jitter = nn.Buffer(torch.tensor(FIRST_JITTER))  # As a buffer, it is in every checkpoint.
            self.decay = 0.5 ** (1 / half_life)

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_textured:
            return self.decoder(x)
        directions, view, uv, level = x[:, :6], x[:, :3], x[:, 6:8], x[:, 8:]
        finer = level[:, 0].long()
        if self.training:
            uv = uv + torch.randn_like(uv) * (self.jitter.mul_(self.decay) * self.texel)

        depth = self.offset(torch.cat([view, self.offset_texture(uv, torch.zeros_like(finer))], dim=1))
        uv = uv + depth * (DEPTH_UNIT * self.texel) * view[:, :2] / view[:, 2:].abs().clamp(min=MIN_COSINE)

        below = self.pyramid(uv, finer)
        above = self.pyramid(uv, (finer + 1).clamp(max=self.last_level))
        return self.decoder(torch.cat([directions, below.lerp(above, level.frac())], dim=1))
