"""Things that are timed beside whole steps: the machine's matrix rate, and the losses alone."""

import torch

from pipeline.benchmark.case import Case, Way
from pipeline.engines.losses import mean_loss
from pipeline.training.resources import device_of


class Sgemm(Way):
    """A large float32 matrix product: the practical limit of the arithmetic."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.size = 8192 if device_of(case.variant) == "cuda" else 1024
        self.a, self.b, self.out = torch.rand(3, self.size, self.size, device=device_of(case.variant))

    def run(self, steps: int) -> None:
        for _ in range(steps):
            torch.mm(self.a, self.b, out=self.out)
        self.out[0, 0].item()

    def flops(self) -> float:
        return 2.0 * self.size**3


class Loss(Way):
    """Forward and backward over `width` × `batch_size` elements. The way is "loss NAME unfused" or "... fused"."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        _, self.name, form = case.way.split()
        self.predicted, self.target = torch.rand(2, case.width, case.batch_size, device=device_of(case.variant))
        self.gradient = self._unfused
        if form == "fused":
            torch.compiler.reset()
            self.gradient = torch.compile(self._fused, fullgraph=True, dynamic=False)
        self.run(1)

    def _unfused(self) -> tuple[torch.Tensor, torch.Tensor]:
        leaf = self.predicted.detach().requires_grad_()
        loss = mean_loss(self.name, leaf, self.target)
        return torch.autograd.grad(loss, leaf)[0], loss

    def _fused(self) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.func.grad_and_value(mean_loss, argnums=1)(self.name, self.predicted, self.target)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            _, loss = self.gradient()
        loss.item()
