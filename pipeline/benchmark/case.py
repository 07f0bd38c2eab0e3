"""What the benchmark times: a case describes one measurement, and a method of training carries it out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from pipeline import config


class Workload(NamedTuple):
    """A training job, named by its presets."""

    material: str
    experiment: str | None  # None stands for the default recipe.


WORKLOADS = {
    "slice": Workload(material="diffuse", experiment="slice"),
    "gold": Workload(material="gold", experiment=None),
}


@dataclass(frozen=True)
class Case:
    """One measurement, which becomes one row or one cell of a table."""

    way: str  # The name of the method of training, as `worker.HOMES` lists it.
    variant: str  # Mitsuba's variant, which also decides the device.
    threads: int = 1
    workload: str = "slice"
    batch_size: int = 1024
    width: int = 32
    precision: str = "float32"

    def config(self) -> config.TrainConfig:
        """Return the settings with which the trainer would do this case's work."""
        workload = WORKLOADS[self.workload]
        settings = config.compose(
            {
                "experiment": workload.experiment,
                "checkpoint_interval": 0,
                "batch_size": self.batch_size,
                "model.width": self.width,
                "precision": self.precision,
            }
        )
        settings.bsdf = config.load_preset("bsdf", workload.material)
        return settings


class Method(ABC):
    """A method of training. Its constructor takes the first step, so that compilation is over before timing starts."""

    # A fair timing covers a multiple of this many steps, since one launch may draw the samples for all of them.
    granule = 1
    # The widths of the network's layers, from its inputs to its outputs.
    sizes: tuple[int, ...] = (3, 32, 32, 3)
    # The fraction of the time that goes to logging and validation. Only our own engines do either.
    telemetry_share: float | None = None

    def __init__(self, case: Case) -> None:
        self.case = case

    @abstractmethod
    def run(self, steps: int) -> None:
        """Take that many training steps, and return once the device has finished them."""

    def tune(self) -> None:  # noqa: B027 - most methods have only one form
        """Try the forms that this method can take, and keep the one that is fastest on this machine."""

    def flops(self) -> float:
        """Count the floating-point operations in the matrix products of one step."""
        weights = [inputs * outputs for inputs, outputs in pairwise(self.sizes)]
        # A layer needs three products: for its outputs, its weights' gradient and its inputs' gradient.
        # The first layer skips the last of these, because nothing uses the gradient of the network's inputs.
        multiply_adds = 3 * sum(weights) - weights[0]
        return 2.0 * self.case.batch_size * multiply_adds

    def kernels_per_step(self) -> float:
        """Count the kernels that Dr.Jit launches in one step."""
        from pipeline.telemetry.kernels import KernelMonitor
        from pipeline.training.resources import kernel_history

        with kernel_history():
            monitor = KernelMonitor()
            self.run(self.granule)
            return monitor.drain().launches / self.granule

    def device_launches_per_step(self) -> float:
        """Count the GPU kernels that PyTorch and Triton launch in one step, including those inside a CUDA graph."""
        if not self.case.variant.startswith("cuda"):
            return 0.0
        from torch import profiler

        with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as trace:
            self.run(self.granule)
        names = [event.name for event in trace.events() if event.device_type.name == "CUDA"]
        # `kernels_per_step` counts Dr.Jit's kernels, and copies are not kernels.
        kernels = [name for name in names if not name.startswith(("drjit", "Memcpy", "Memset"))]
        return len(kernels) / self.granule

    def close(self) -> None:  # noqa: B027 - most methods hold nothing
        """Release any files and threads."""
