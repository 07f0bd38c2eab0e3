"""The stream of batches. It comes in chunks, each one launch and a pure function of (seed, chunk index)."""

import hashlib

import drjit as dr
import mitsuba as mi
from torch import Tensor

from pipeline.backends.traced import DRJIT
from pipeline.backends.traced_latents import latents_at, upload
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.model.layout import Layout
from pipeline.runtime import drjit_threads
from pipeline.sampling import handoff
from pipeline.sampling.sources import Source, source_for

# Divisors of the default log_interval, so that every interval has the same number of launches.
ROUND_COUNTS = (500, 250, 100, 50, 25, 20, 10, 5, 4, 2, 1)
DRJIT_BLOCK = 2**14  # samples that Dr.Jit gives one thread at a time


def auto_steps_per_launch(batch_size: int, device: str, source: Source) -> int:
    """Enough that tracing the kernel, which Python repeats for each launch, is a small share of the time."""
    steps, samples = (500, 2**23) if device == "cuda" else (source.steps_per_launch, 2**19)
    return next(count for count in ROUND_COUNTS if count <= max(min(steps, samples // batch_size), 1))


class Stream:
    def __init__(
        self,
        material: Source | Material,
        encoding: Encoding,
        batch_size: int,
        steps_per_launch: int,
        seed: int,
        with_directions: bool = False,
    ) -> None:
        self.source = material if isinstance(material, Source) else source_for(material, encoding)
        self.encoding, self.texels = encoding, upload(encoding.latents)
        self.layout = Layout(
            len(encoding.features), with_directions, encoding.latents.point_length if encoding.latents else 0
        )
        self.steps_per_launch = steps_per_launch
        self.shape = (steps_per_launch, batch_size, self.layout.length)
        self.on_cpu = dr.backend_v(mi.Float) == dr.JitBackend.LLVM
        # Resizing Dr.Jit's pool waits for the device, so a GPU keeps the training loop's one thread.
        self.uses_workers = self.on_cpu and steps_per_launch * batch_size > DRJIT_BLOCK
        self.threads = dr.thread_count() if self.uses_workers else 1
        self.sampler = mi.load_dict({"type": "independent"})
        # Without the hash, the run with the next seed would see the same chunks, shifted by one.
        self.first_seed = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:4])

    def launch(self, chunk: int) -> "mi.Float":
        """Evaluate a chunk's directions, inputs and targets, in one kernel whose source is always the same."""
        with drjit_threads(self.threads):
            buffer = self.start(chunk)
            if self.on_cpu:
                dr.sync_thread()  # the hand-off would wait anyway, and be charged for the sampling
            return buffer

    def start(self, chunk: int) -> "mi.Float":
        """`launch`, on whatever threads Dr.Jit has, without waiting for it."""
        count = self.shape[0] * self.shape[1]
        seed = (self.first_seed + chunk) % 2**32
        self.sampler.seed(seed, count)  # this keeps the seed in memory; a literal would be compiled in

        wi, wo, value, is_known, point = self.source.draw(self.sampler, dr.opaque(mi.UInt32, seed))
        latents = latents_at(self.encoding.latents, point, self.texels) if point else []
        inputs, scale = self.encoding.encode(DRJIT, wi, wo, latents)

        # A sample with no scale and no target adds nothing to any loss or gradient.
        row = self.layout.row(inputs, dr.select(scale > 0, value, 0), dr.select(is_known, scale, 0), wi, wo, point)
        buffer = handoff.pack_rows(list(map(mi.Float, row)), count)
        dr.eval()
        return buffer

    def hand_off(self, buffer: "mi.Float") -> Tensor:
        """The chunk as batches [steps_per_launch, batch_size, row]."""
        return handoff.to_torch(buffer, self.shape)
