"""The stream of batches.

It comes in chunks. Each is drawn by one launch of a kernel, and depends only on the run's seed, the chunk's index
and the latents.

The `independent` sampler is reseeded in place, which keeps the seed out of the kernel's source. The kernel turns each
target into the encoding's gamut, and `Encoding.decode` turns the network's outputs back, so no engine knows of it. A
masked sample has zero scale and target, so shapes never change.
"""

import hashlib
import itertools
import math
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
from torch import Tensor

from pipeline.domains.learned import LearnedLatents
from pipeline.domains.polished import gathered_glint
from pipeline.errors import PipelineError
from pipeline.frameworks.traced import DRJIT
from pipeline.frameworks.traced_latents import fetching, upload
from pipeline.frameworks.traced_network import TracedModel
from pipeline.model.encoding import Encoding
from pipeline.model.graph import Graph
from pipeline.model.latents import WithShadows
from pipeline.model.layout import CHANNELS, Layout, RowKind
from pipeline.runtime import drjit_threads
from pipeline.sampling import handoff
from pipeline.sampling.dataset import ChunkStart, Dataset, Samples

# Divisors of the default log_interval, so that every interval has the same number of launches.
ROUND_COUNTS = (500, 250, 100, 50, 25, 20, 10, 5, 4, 2, 1)
# No row is marked as coarse in so many first steps. A squared error at a highlight that the network has not found yet
# is so large that the optimizer would take a thousand steps to forget it.
UNMARKED_STEPS = 400
GOLDEN_RATIO = (1 + 5**0.5) / 2
DRJIT_BLOCK = 2**14  # samples that Dr.Jit gives one thread at a time


def auto_steps_per_launch(batch_size: int, device: str, most_steps: int) -> int:
    """Return enough steps that tracing the kernel, which Python repeats for each launch, takes little of the time."""
    most_samples = 2**23 if device == "cuda" else 2**19
    limit = max(min(most_steps, most_samples // batch_size), 1)
    return next(count for count in ROUND_COUNTS if count <= limit)


class ChunkQueries(NamedTuple):
    """What a chunk's inputs were computed from."""

    wi: "mi.Vector3f"
    wo: "mi.Vector3f"
    latents: list["mi.Float"]
    site: list["mi.Float"]  # See `Samples`.
    shadows: list["mi.Float"]  # The fields of `Shadows`, if the latents give any.


class Stream:
    """Turns a dataset's samples into rows of network inputs and targets, in memory that PyTorch can view.

    Args:
        with_directions: Whether a row also holds wi, wo and the point, which a user's own loop may want.
        exposure: A factor on each row's target and scale alike. It changes the loss, and not the function to learn.
        learned: The latents that change during training, if any do. `drawn` then has the newest chunk's queries.
    """

    def __init__(
        self,
        dataset: Dataset,
        encoding: Encoding,
        batch_size: int,
        steps_per_launch: int,
        seed: int,
        with_directions: bool = False,
        exposure: float = 1.0,
        learned: LearnedLatents | None = None,
    ) -> None:
        if with_directions and dataset.targets != CHANNELS:
            raise PipelineError("Photographs of an object give pixels, and no values for a loop of your own. Use fit.")
        self.dataset = dataset
        self.encoding = encoding
        self.exposure = exposure
        self.texels = learned.memory if learned else upload(encoding.latents)
        self.keeps_drawn = bool(learned)
        self.drawn: ChunkQueries | None = None
        self.layout = Layout(len(encoding.features), with_directions, encoding.latents.point_length, dataset.targets)
        self.network: TracedModel | None = None
        self.steps_per_launch = steps_per_launch
        self.samples_per_launch = steps_per_launch * batch_size
        self.shape = (steps_per_launch, batch_size, self.layout.length)

        # Resizing Dr.Jit's pool waits for the device, so a GPU keeps the training loop's one thread.
        self.on_cpu = dr.backend_v(mi.Float) == dr.JitBackend.LLVM
        self.uses_workers = self.on_cpu and self.samples_per_launch > DRJIT_BLOCK
        self.threads = dr.thread_count() if self.uses_workers else 1

        self.sampler = mi.load_dict({"type": "independent"})
        # Without the hash, the run with the next seed would see the same chunks, shifted by one.
        self.first_seed = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:4])

    def read_network(self, graph: Graph) -> Tensor:
        """Let the dataset evaluate a network. Return the memory from which each launch reads its weights."""
        self.network = TracedModel(self.encoding, graph, dr.opaque(mi.Float, 0, graph.size), self.texels)
        return handoff.to_torch(self.network.weights, (graph.size,))

    def launch(self, chunk: int) -> "mi.Float":
        """Evaluate a chunk's directions, inputs and targets, in one kernel whose source is always the same."""
        with drjit_threads(self.threads):
            buffer = self.start(chunk)
            if self.on_cpu:
                dr.sync_thread()  # the hand-off would wait anyway, and be charged for the sampling
            return buffer

    def start(self, chunk: int) -> "mi.Float":
        """Do what `launch` does, on whatever threads Dr.Jit has, and without waiting for the result."""
        seed = (self.first_seed + chunk) % 2**32
        lanes = math.ceil(self.samples_per_launch / self.dataset.rows_per_lane)
        # Reseeding in place keeps the seed in memory. A literal would be compiled into the kernel.
        self.sampler.seed(seed, lanes)
        start = ChunkStart(chunk * self.samples_per_launch, self.network.at_uv if self.network else None)
        rows = self.dataset.draw_chunk(self.sampler, dr.opaque(mi.UInt32, seed), start)
        if self.dataset.marks_coarse_rows:
            has_begun = dr.opaque(mi.UInt32, chunk * self.steps_per_launch) >= UNMARKED_STEPS
            rows = [samples._replace(kind=dr.select(has_begun, samples.kind, RowKind.USUAL)) for samples in rows]
        columns = [column for samples in rows for column in self._columns(samples)]
        buffer = handoff.pack_rows(columns, lanes, self.rows(lanes))
        dr.eval()
        return buffer

    def rows(self, lanes: int) -> "mi.UInt32":
        """Return where in the chunk each lane's samples go.

        Points that come in order are spread over the chunk, so that every batch, and every part of one, has some from
        everywhere. From one row to the next, the lane steps on by the golden ratio.
        """
        if not self.dataset.domain.draws_in_order:
            return dr.arange(mi.UInt32, lanes)
        lanes_per_row = next(n for n in itertools.count(round(lanes / GOLDEN_RATIO)) if math.gcd(n, lanes) == 1)
        rows_per_lane = pow(lanes_per_row, -1, lanes)
        # As literals, these would compile a new kernel for each size of chunk.
        step, count = (dr.opaque(mi.UInt64, number) for number in (rows_per_lane, lanes))
        return mi.UInt32(dr.arange(mi.UInt64, lanes) * step % count)

    def _target(self, value: "mi.Color3f", kind: "mi.Float") -> "mi.Color3f":
        """Return what the network should give for an sRGB value. A user's own loop gets the value as it is."""
        if self.layout.has_directions:
            return value
        target = mi.Color3f(*self.encoding.gamut.from_srgb(value))
        if not self.dataset.keeps_negatives:
            return dr.maximum(target, 0)
        if self.dataset.marks_coarse_rows:  # The error of any other row takes the target's logarithm.
            return dr.select(kind == RowKind.COARSE, target, dr.maximum(target, 0))
        return target

    def _columns(self, samples: Samples) -> list["mi.Float"]:
        fetch = fetching(self.encoding.latents, self.texels)
        point = self.encoding.latents.moved(DRJIT, [mi.Float(x) for x in samples.point], samples.wi, fetch)
        latents = self.encoding.latents.at(DRJIT, point, fetch)
        if self.keeps_drawn:
            shadows = latents.shadows(samples.wo) if isinstance(latents, WithShadows) else ()
            self.drawn = ChunkQueries(samples.wi, samples.wo, list(latents), list(samples.site or point), list(shadows))
            dr.schedule(*self.drawn)
        inputs, scale = self.encoding.encode(DRJIT, samples.wi, samples.wo, latents)
        value = samples.value
        if samples.glint is not None:
            value = value + samples.glint * gathered_glint(self.encoding.support, samples.wi, samples.wo, latents[:2])

        # A sample is masked by giving it no scale and no target. It then adds nothing to any loss or gradient.
        target = dr.select(scale > 0, self._target(value, samples.kind), 0)
        scale = dr.select(samples.is_known, scale * samples.factor, 0)
        targets = [*target * self.exposure, *samples.more_targets]
        row = self.layout.row(
            inputs, targets, scale * self.exposure, samples.kind, samples.wi, samples.wo, samples.point
        )
        return [mi.Float(column) for column in row]

    def hand_off(self, buffer: "mi.Float") -> Tensor:
        """Return the chunk as batches [steps_per_launch, batch_size, row], with no copy."""
        return handoff.to_torch(buffer, self.shape)
