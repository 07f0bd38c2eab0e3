"""A researcher's own file. docs/extending.md shows these."""

import torch
from torch import nn


class Siren(nn.Module):
    def __init__(self, inputs, outputs, width=32, omega=5.0):
        super().__init__()
        self.omega = omega
        self.layers = nn.ModuleList([nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(width, outputs)])
        nn.init.uniform_(self.layers[0].weight, -1 / inputs, 1 / inputs)
        for layer in self.layers[1:]:
            nn.init.uniform_(layer.weight, -((6 / width) ** 0.5) / omega, (6 / width) ** 0.5 / omega)

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = torch.sin(self.omega * layer(x))
        return self.layers[-1](x)


class FourierResidual(nn.Module):
    def __init__(self, inputs, outputs, width=24, blocks=2):
        super().__init__()
        self.register_buffer("frequencies", torch.randn(inputs, 8))
        self.first, self.last = nn.Linear(inputs + 16, width), nn.Linear(width, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU()) for _ in range(blocks)
        )

    def forward(self, x):
        phases = x @ self.frequencies
        x = self.first(torch.cat([x, phases.sin(), phases.cos()], dim=-1))
        for block in self.blocks:
            x = x + block(x)
        return self.last(x)


class Sorting(nn.Module):
    """No graph has a sort. Its dropout and running statistics must resume too."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.Dropout(0.1))
        self.last = nn.Linear(16, outputs)

    def forward(self, x):
        return self.last(self.first(x).sort(dim=-1).values)


def huber(prediction, target):
    return nn.functional.huber_loss(prediction.log1p(), target.log1p(), delta=0.1)
