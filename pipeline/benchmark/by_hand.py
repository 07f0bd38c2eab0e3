"""The slice workload as people write it by hand, in PyTorch and in Dr.Jit.

Each library has a plain form, which is what a first attempt looks like, and a tuned form, which is what someone who
knows the library would write. The benchmark's speed-ups are measured against the tuned PyTorch loop.
"""

import drjit as dr
import mitsuba as mi
import torch
from drjit import nn as drjit_nn
from drjit import opt as drjit_opt
from torch import nn

from pipeline.benchmark.case import Case, Method
from pipeline.readers.descriptions.dictionary import clean
from pipeline.runtime import device_of
from pipeline.training_engines.losses import FLOOR

LEARNING_RATE = 0.01


def _samples_at(bsdf: "mi.BSDF", random_numbers: "mi.Point2f") -> tuple["mi.Vector3f", "mi.Color3f"]:
    """Map random numbers to directions wo, and return those with the BSDF's values there."""
    si = dr.zeros(mi.SurfaceInteraction3f, dr.width(random_numbers))
    si.wi = mi.Vector3f(0, 0, 1)
    wo = mi.warp.square_to_uniform_sphere(random_numbers)
    return wo, bsdf.eval(mi.BSDFContext(), si, wo)


def _drjit_layers() -> list["drjit_nn.Module"]:
    return [drjit_nn.Linear(3, 32), drjit_nn.ReLU(), drjit_nn.Linear(32, 32), drjit_nn.ReLU(), drjit_nn.Linear(32, 3)]


def _pytorch_step(network: nn.Module, adam: torch.optim.Adam, wo: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Train on one batch, in which `wo` and `target` are [N, 3], and return its relative L2 loss."""
    predicted = network(wo)
    loss = ((predicted - target).square() / (predicted.detach().square() + FLOOR)).mean()
    adam.zero_grad()
    loss.backward()
    adam.step()
    return loss


def _drjit_step(
    network: "drjit_nn.Module", adam: "drjit_opt.Adam", bsdf: "mi.BSDF", sampler: "mi.Sampler"
) -> "mi.TensorXf":
    """Train on one new batch, and return its relative L2 loss. `dr.freeze` needs all of the state as arguments."""
    wo, value = _samples_at(bsdf, sampler.next_2d())
    sampler.schedule_state()
    network.update(adam)
    predicted = network(mi.TensorXf(wo))
    errors = dr.square(predicted - mi.TensorXf(value)) / (dr.square(dr.detach(predicted)) + FLOOR)
    loss = dr.sum(errors, axis=None) / dr.prod(errors.shape)
    dr.backward(loss)
    adam.step()
    return dr.detach(loss)


class _HandWritten(Method):
    """What the hand-written loops have in common: the material, and the drawing of samples from it."""

    loss: float  # The loss of the latest step.

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.bsdf = mi.load_dict(clean(case.config().bsdf))
        self.sampler = mi.load_dict({"type": "independent"})
        self.step = 0

    def draw(self, batches: int = 1) -> tuple["mi.Vector3f", "mi.Color3f"]:
        """Return the directions wo and the BSDF's values there, for that many new batches."""
        self.step += batches
        count = batches * self.case.batch_size
        if self.case.way == "baked seed":
            # This is a common mistake. The seed becomes part of the kernel's source, so every step compiles anew.
            generator = mi.PCG32(size=count, initstate=self.step)
            return _samples_at(self.bsdf, mi.Point2f(generator.next_float32(), generator.next_float32()))
        self.sampler.seed(self.step, count)
        return _samples_at(self.bsdf, self.sampler.next_2d())


class InPyTorch(_HandWritten):
    """The plain loop, which samples anew for each step and uses PyTorch's default Adam."""

    fused_adam: bool | None = None

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        network = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 3))
        self.net = network.to(device_of(case.variant))
        self.adam = torch.optim.Adam(self.net.parameters(), lr=LEARNING_RATE, fused=self.fused_adam)
        if case.way == "compiled model":
            self.net.compile()
        self.run(1)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            wo, target = self.draw()
            dr.schedule(wo, target)
            loss = _pytorch_step(self.net, self.adam, wo.torch().T, target.torch().T)
        self.loss = loss.item()


class TunedPyTorch(InPyTorch):
    """The tuned loop, which draws many batches at once, as our trainer does, and uses PyTorch's fused Adam."""

    granule = 100
    fused_adam = True

    def run(self, steps: int) -> None:
        for first_step in range(0, steps, self.granule):
            batches = min(self.granule, steps - first_step)
            wo, target = self.draw(batches)
            dr.schedule(wo, target)
            for wo_batch, target_batch in zip(self._as_batches(wo), self._as_batches(target), strict=True):
                loss = _pytorch_step(self.net, self.adam, wo_batch, target_batch)
        self.loss = loss.item()

    def _as_batches(self, vectors: "mi.Vector3f | mi.Color3f") -> torch.Tensor:
        """Return the vectors as a contiguous tensor [batches, batch_size, 3]."""
        return dr.ravel(vectors).torch().view(-1, self.case.batch_size, 3)


class InDrJit(_HandWritten):
    """`drjit.nn` with cooperative vectors in half precision. That suits a GPU, and is slow on a CPU."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.half = dr.float16_array_t(mi.Float)
        network = drjit_nn.Sequential(drjit_nn.Cast(self.half), *_drjit_layers())
        network = network.alloc(dr.tensor_t(self.half), 3, rng=dr.rng(0))
        self.net = drjit_nn.pack(network, layout="training")
        self.adam = drjit_opt.Adam(lr=LEARNING_RATE)
        self.adam.update(self.net)
        self.scaler = drjit_opt.GradScaler()
        self.run(1)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            wo, target = self.draw()
            self.net.update(self.adam)
            predicted = mi.Color3f(*self.net(drjit_nn.CoopVec(*wo)))
            errors = dr.square(predicted - target) / (dr.square(dr.detach(predicted)) + FLOOR)
            loss = dr.mean(errors, axis=None)
            dr.backward(self.scaler.scale(loss))
            self.scaler.step(self.adam)
        self.loss = dr.detach(loss).item()


class TunedDrJit(_HandWritten):
    """`drjit.nn` on float32 tensors, with the whole step under `dr.freeze` so that Python traces it only once."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.net = drjit_nn.Sequential(*_drjit_layers()).alloc(mi.TensorXf, 3, rng=dr.rng(0))
        self.adam = drjit_opt.Adam(lr=LEARNING_RATE)
        self.adam.update(self.net)
        self.sampler.seed(0, case.batch_size)
        self._frozen_step = dr.freeze(_drjit_step)
        self.run(1)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            loss = self._frozen_step(self.net, self.adam, self.bsdf, self.sampler)
        self.loss = loss.item()
