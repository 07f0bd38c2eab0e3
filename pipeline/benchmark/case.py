"""What is timed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise

from pipeline import config

WORKLOADS = {"slice": ("diffuse", "slice"), "gold": ("gold", None)}  # the material and the experiment


@dataclass(frozen=True)
class Case:
    way: str
    variant: str
    threads: int = 1
    workload: str = "slice"
    batch_size: int = 1024
    width: int = 32
    precision: str = "float32"

    def config(self) -> config.TrainConfig:
        material, experiment = WORKLOADS[self.workload]
        settings = {"batch_size": self.batch_size, "model.width": self.width, "precision": self.precision}
        made = config.compose({"experiment": experiment, "checkpoint_interval": 0, **settings})
        made.bsdf = config.load_preset("bsdf", material)
        return made


class Way(ABC):
    """A way of training. Making one includes its first step."""

    granule = 1  # a fair timing covers a multiple of this many steps
    sizes: tuple[int, ...] = (3, 32, 32, 3)
    telemetry_share: float | None = None

    def __init__(self, case: Case) -> None:
        self.case = case

    @abstractmethod
    def run(self, steps: int) -> None:
        """Return once the device has finished."""

    def flops(self) -> float:
        """Of one step's matrix products: three for each layer, but the inputs need no gradient."""
        products = [inputs * outputs for inputs, outputs in pairwise(self.sizes)]
        return 2.0 * self.case.batch_size * (3 * sum(products) - products[0])

    def kernels_per_step(self) -> float:
        from pipeline.telemetry.kernels import KernelMonitor
        from pipeline.training.resources import kernel_history

        with kernel_history():
            monitor = KernelMonitor()
            self.run(self.granule)
            return monitor.drain().launches / self.granule

    def device_launches_per_step(self) -> float:
        """PyTorch's and Triton's kernels on a GPU, those inside a graph too. Dr.Jit names its own."""
        if not self.case.variant.startswith("cuda"):
            return 0.0
        from torch import profiler

        with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as trace:
            self.run(self.granule)
        on_device = (event.name for event in trace.events() if event.device_type.name == "CUDA")
        return sum(not name.startswith(("drjit", "Memcpy", "Memset")) for name in on_device) / self.granule

    def close(self) -> None:  # noqa: B027 - most hold nothing
        pass
