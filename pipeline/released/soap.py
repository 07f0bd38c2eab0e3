"""SOAP's Triton kernels in their released form, which had one SIDE and needed no scratch memory."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pipeline.engines.cuda import soap


class _SquareKernel:
    """It is launched as a kernel is, by `kernel[grid](...)`. `names` are its released arguments, in their order."""

    def __init__(self, kernel: Any, names: str) -> None:
        self.kernel = kernel
        self.arg_names = names.split()

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., object]:
        def launch(*arguments: object, **keywords: object) -> object:
            given = dict(zip(self.arg_names, arguments, strict=False)) | keywords
            side = given.pop("SIDE")
            mean = given["mean"]
            assert isinstance(mean, Tensor)
            scratch = mean.new_zeros(grid[0], soap.TEMPORARIES.value, soap.TEMPORARY_SIZE.value)
            return self.kernel[grid](**given, scratch=scratch, ROWS=side, COLUMNS=side)

        return launch


descend = _SquareKernel(
    soap.take_step, "layers current rates gradient weights mean variance basis covariance SIDE BETA1 BETA2"
)
refresh_if_due = _SquareKernel(
    soap.refresh_bases, "layers current steps_done mean variance basis covariance SIDE INTERVAL"
)
