"""`experiment=neumip`: NeuMIP (Kuznetsov et al. 2021). This is our reading of the paper, and not the authors' code.

A small network turns a texture and the view into a depth, by which the look-up moves: the *neural offset*. A pyramid of
independent textures is read there, and a second network decodes the result.

It departs from the paper in these ways:
- The paper blurs its textures early in training, so that the offset finds its way. We jitter the look-up, which costs
  nothing for the texels that a batch does not read.
- The activation is SiLU. At our rates, ReLUs this few die, and leave the offset constant.
- The networks read the z of each direction too, so that they can tell the two sides apart.
- The output is exponential and fades towards the horizon. The samples, the loss and the optimizers are the trainer's.
- A uniform material has no textures, so only the decoder is left.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

DEPTH_UNIT = 16.0  # in texels
MIN_COSINE = 0.25  # A view that grazes more moves the look-up no further.
FIRST_JITTER = 8.0  # in texels


def mlp(*sizes: int) -> nn.Sequential:
    layers = [layer for shape in pairwise(sizes) for layer in (nn.Linear(*shape), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


class Pyramid(nn.Module):
    """Textures that repeat, each half as wide as the one before. One table holds the texels of all."""

    def __init__(self, size: tuple[int, int], levels: int, channels: int) -> None:
        super().__init__()
        sizes = (torch.tensor(size) >> torch.arange(levels)[:, None]).clamp(min=1)
        counts = sizes.prod(dim=1)
        self.sizes = nn.Buffer(sizes.T.float())
        self.starts = nn.Buffer(counts.cumsum(dim=0) - counts)
        self.texels = nn.EmbeddingBag(int(counts.sum()), channels, mode="sum")
        nn.init.zeros_(self.texels.weight)

    def forward(self, uv: Tensor, levels: Tensor, shares: Tensor | float = 1.0) -> Tensor:
        """Interpolate [N, channels] at uv [2, N], and add up these shares of some whole levels [K, N].

        The samples lie along the last axis, since PyTorch is slow along a short one.
        """
        size = self.sizes[:, levels]  # [2, K, N]
        place = uv[:, None] * size - 0.5
        first = place.floor()
        taps = torch.stack([first, first + 1], dim=1)  # [2, the two texels, K, N]
        x, y = taps - (taps / size[:, None]).floor() * size[:, None]
        along_u, along_v = torch.stack([first + 1 - place, place - first], dim=1)
        rows = (self.starts[levels] + (y * size[0]).long())[:, None] + x.long()
        weights = (along_v * shares)[:, None] * along_u
        return self.texels(rows.flatten(0, 2).T, per_sample_weights=weights.flatten(0, 2).T)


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
        half_life: float = 100.0,
    ) -> None:
        super().__init__()
        self.is_textured = texture_size is not None
        self.decoder = mlp(6 + channels * self.is_textured, *[width] * depth, outputs)
        if texture_size:
            self.last_level = max(texture_size).bit_length() - 1
            self.pyramid = Pyramid(texture_size, self.last_level + 1, channels)
            self.offset_texture = Pyramid(texture_size, 1, channels)
            self.offset = mlp(3 + channels, *[width] * depth, 1)
            for parameter in self.offset[-1].parameters():  # The look-up starts where it is.
                nn.init.zeros_(parameter)
            self.texel = nn.Buffer(1 / torch.tensor(texture_size)[:, None])
            self.jitter = nn.Buffer(torch.tensor(FIRST_JITTER))  # As a buffer, it is in every checkpoint.
            self.decay = 0.5 ** (1 / half_life)

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_textured:
            return self.decoder(x)
        directions, view = x[:, :6], x[:, :3]
        uv, level = x[:, 6:].T.contiguous().split([2, 1])
        if self.training:
            uv = uv + torch.randn_like(uv) * (self.jitter.mul_(self.decay) * self.texel)

        finer = level.long()
        depth = self.offset(torch.cat([view, self.offset_texture(uv, torch.zeros_like(finer))], dim=1))
        uv = uv + (depth / view[:, 2:].abs().clamp(min=MIN_COSINE)).T * view.T[:2] * (DEPTH_UNIT * self.texel)

        levels = torch.cat([finer, (finer + 1).clamp(max=self.last_level)])
        latents = self.pyramid(uv, levels, torch.cat([1 - level.frac(), level.frac()]))
        return self.decoder(torch.cat([directions, latents], dim=1))
