"""Things that are timed beside whole steps: the machine's limits, and the losses alone."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from pipeline.benchmark.case import Case, Way
from pipeline.engines.cpu.intrinsics import LANES, REGISTERS, Library
from pipeline.engines.cpu.ir import POINTER, Code, Matrix, Value
from pipeline.engines.losses import mean_loss
from pipeline.training.resources import device_of


class Peak(Way):
    """Nothing but independent fused multiply-adds in registers, on each thread: the limit of a CPU's arithmetic."""

    ROUNDS, CHAINS = 2**20, REGISTERS * 3 // 4

    def __init__(self, case: Case) -> None:
        super().__init__(case)

        def body(numbers: Value) -> None:
            x, *sums = (Matrix(numbers).at(0, index).vector() for index in range(1 + self.CHAINS))
            first, *others = code.loop(self.ROUNDS, lambda _, *sums: [x.intrinsic("fmuladd", x, y) for y in sums], sums)
            Matrix(numbers).store(sum(others, first))

        (code := Code()).define("peak", [POINTER], body)
        self.library, self.numbers = Library(code.source(), code.source), np.zeros((case.threads, 256), np.float32)

    def run(self, steps: int) -> None:
        peak = self.library.function("peak", 1)
        with ThreadPoolExecutor(self.case.threads) as pool:
            list(pool.map(lambda row: [peak(row.ctypes.data) for _ in range(steps)], self.numbers))

    def flops(self) -> float:
        return 2.0 * self.case.threads * self.ROUNDS * self.CHAINS * LANES


class Sgemm(Way):
    """A large float32 matrix product. On a GPU it stands in for the limit."""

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
