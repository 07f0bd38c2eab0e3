"""`experiment=nvidia`: Real-Time Neural Appearance Models (Zeltner et al. 2024).

This is our reading of the paper, and not the authors' code. An encoder turns each texel of the material into latents.
One layer turns those into two shading frames, and a decoder reads both directions in each frame, and the latents.

It departs from the paper in these ways:
- The latents are bytes, and those that hold the material's shading normal are baked, and not encoded. The encoder also
  reads the BSDF at some directions, and the decoder reads the level.
- The paper then drops the encoder, and tunes the latents themselves. For that, train again with
  `init=RUN ~encoder._target_ texture.latents=learned`.
- The loss is that of the authors' later work. It is too dark on a noisy material, which needs `loss=unbiased`.
- The output fades with the cosine. The samples, the optimizer and the sampling lobes are the trainer's.
- A uniform material has no latents, so its frames are constants.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

FRAMES = 2
DARKEST = 1e-5  # The cube root has no finite slope at zero.


def mlp(inputs: int, outputs: int, width: int = 64, depth: int = 3) -> nn.Sequential:
    """The encoder, and the last part of the decoder."""
    sizes = [inputs, *[width] * depth, outputs]
    layers = [layer for shape in pairwise(sizes) for layer in (nn.Linear(*shape), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Decoder(nn.Module):
    """Its inputs are wi, wo and the latents."""

    def __init__(self, inputs: int, outputs: int, width: int = 64, depth: int = 3) -> None:
        super().__init__()
        latents = inputs - 6
        # Each frame is a normal and a tangent, which start near the surface's own.
        self.to_frames = nn.Parameter(0.1 * torch.randn(latents, FRAMES * 6))
        self.first_frames = nn.Parameter(torch.tensor([0.0, 0, 1, 1, 0, 0] * FRAMES) + 0.05 * torch.randn(FRAMES * 6))
        self.mlp = mlp(latents + FRAMES * 6, outputs, width, depth)

    def forward(self, x: Tensor) -> Tensor:
        directions, latents = x[:, :6].view(-1, 2, 3), x[:, 6:]
        vectors = self.first_frames.expand(len(x), -1)
        if latents.shape[1]:
            vectors = vectors + latents @ self.to_frames
        normal, tangent = normalize(vectors.view(-1, FRAMES, 2, 3), dim=-1).unbind(dim=2)
        axes = torch.cat([tangent, normalize(torch.linalg.cross(normal, tangent), dim=-1), normal], dim=1)
        return self.mlp(torch.cat([(directions @ axes.mT).flatten(1), latents], dim=1))


def cube_root_l1(prediction: Tensor, target: Tensor) -> Tensor:
    return ((prediction + DARKEST) ** (1 / 3) - (target + DARKEST) ** (1 / 3)).abs().mean()
