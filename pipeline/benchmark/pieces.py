"""What is timed beside whole training steps: the limits of the machine's arithmetic, and the losses alone."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from pipeline.benchmark.case import Case, Method
from pipeline.runtime import device_of
from pipeline.training_engines.cpu.host import LANES, REGISTERS, NativeLibrary
from pipeline.training_engines.cpu.ir import POINTER, Code, Matrix, Value
from pipeline.training_engines.losses import mean_loss


class Peak(Method):
    """The limit of a CPU's arithmetic: each thread does nothing but fused multiply-adds in registers."""

    ROUNDS = 2**20  # The iterations of the loop in one step.
    CHAINS = REGISTERS * 3 // 4  # The independent sums, which must be enough to hide an instruction's latency.

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        code = Code()

        def body(numbers: Value) -> None:
            memory = Matrix(numbers)
            factor = memory.at(0, 0).vector()
            initial_sums = [memory.at(0, 1 + chain).vector() for chain in range(self.CHAINS)]

            def one_round(_index: Value, *sums: Value) -> list[Value]:
                return [factor.intrinsic("fmuladd", factor, total) for total in sums]

            sums = code.loop(self.ROUNDS, one_round, initial_sums)
            # LLVM would remove the loop if its results were not stored.
            memory.store(sum(sums[1:], start=sums[0]))

        code.define("peak", [POINTER], body)
        self.library = NativeLibrary(code.source(), code.source)
        self.numbers = np.zeros((case.threads, 256), np.float32)

    def run(self, steps: int) -> None:
        peak = self.library.function("peak", 1)

        def run_one_thread(numbers: np.ndarray) -> None:
            for _ in range(steps):
                peak(numbers.ctypes.data)

        with ThreadPoolExecutor(self.case.threads) as pool:
            list(pool.map(run_one_thread, self.numbers))

    def flops(self) -> float:
        return 2.0 * self.case.threads * self.ROUNDS * self.CHAINS * LANES


class Sgemm(Method):
    """A large float32 matrix product. On a GPU, its speed stands in for the limit of the arithmetic."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        device = device_of(case.variant)
        self.size = 8192 if device == "cuda" else 1024
        self.a = torch.rand(self.size, self.size, device=device)
        self.b = torch.rand_like(self.a)
        self.out = torch.empty_like(self.a)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            torch.mm(self.a, self.b, out=self.out)
        self.out[0, 0].item()  # This waits for the device.

    def flops(self) -> float:
        return 2.0 * self.size**3


class Loss(Method):
    """A loss and its gradient, over `width` × `batch_size` elements.

    The case's `way` is "loss NAME unfused" for PyTorch's autograd, or "loss NAME fused" for `torch.compile`.
    """

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        _, name, form = case.way.split()
        self.name = name
        self.predicted = torch.rand(case.width, case.batch_size, device=device_of(case.variant))
        self.target = torch.rand_like(self.predicted)
        if form == "fused":
            torch.compiler.reset()
            self.gradient = torch.compile(self._fused, fullgraph=True, dynamic=False)
        else:
            self.gradient = self._unfused
        self.run(1)

    def _unfused(self) -> tuple[torch.Tensor, torch.Tensor]:
        predicted = self.predicted.detach().requires_grad_()
        loss = mean_loss(self.name, predicted, self.target)
        return torch.autograd.grad(loss, predicted)[0], loss

    def _fused(self) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.func.grad_and_value(mean_loss, argnums=1)(self.name, self.predicted, self.target)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            _, loss = self.gradient()
        loss.item()  # This waits for the device.
