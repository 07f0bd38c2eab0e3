"""The slice as people write it by hand, in PyTorch and in Dr.Jit."""

import drjit as dr
import mitsuba as mi
import torch
from torch import nn

from pipeline.benchmark.case import Case, Way
from pipeline.engines.losses import FLOOR
from pipeline.materials.dictionary import clean
from pipeline.training.resources import device_of


class _Slice(Way):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.bsdf, self.sampler = mi.load_dict(clean(case.config().bsdf)), mi.load_dict({"type": "independent"})
        self.step = 0

    def draw(self) -> tuple["mi.Vector3f", "mi.Color3f"]:
        self.step += 1
        if self.case.way == "baked seed":
            self.sampler = mi.PCG32(size=self.case.batch_size, initstate=self.step)
            square = mi.Point2f(self.sampler.next_float32(), self.sampler.next_float32())
        else:
            self.sampler.seed(self.step, self.case.batch_size)
            square = self.sampler.next_2d()
        si = dr.zeros(mi.SurfaceInteraction3f, self.case.batch_size)
        si.wi, wo = mi.Vector3f(0, 0, 1), mi.warp.square_to_uniform_sphere(square)
        return wo, self.bsdf.eval(mi.BSDFContext(), si, wo)


class InPyTorch(_Slice):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        layers = (nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 3))
        net = nn.Sequential(*layers).to(device_of(case.variant))
        self.adam = torch.optim.Adam(net.parameters(), lr=0.01)
        self.net = torch.compile(net) if case.way == "compiled model" else net
        self.run(1)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            wo, target = self.draw()
            dr.schedule(wo, target)
            predicted = self.net(wo.torch().T)
            loss = ((predicted - target.torch().T).square() / (predicted.detach().square() + FLOOR)).mean()
            self.adam.zero_grad()
            loss.backward()
            self.adam.step()
        loss.item()


class InDrJit(_Slice):
    """`drjit.nn` with cooperative vectors, in half precision as it needs on a GPU."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        from drjit import nn, opt

        self.half = dr.float16_array_t(mi.Float)
        layers = (nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 3))
        net = nn.Sequential(nn.Cast(self.half), *layers).alloc(dr.tensor_t(self.half), 3, rng=dr.rng(0))
        self.net, self.adam, self.scaler = nn.pack(net, layout="training"), opt.Adam(lr=0.01), opt.GradScaler()
        self.adam.update(self.net)
        self.run(1)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            wo, target = self.draw()
            self.net.update(self.adam)
            predicted = mi.Color3f(*self.net(dr.nn.CoopVec(*wo)))
            error = dr.square(predicted - target) / (dr.square(dr.detach(predicted)) + FLOOR)
            dr.backward(self.scaler.scale(dr.mean(error, axis=None)))
            self.scaler.step(self.adam)
        dr.sync_thread()
