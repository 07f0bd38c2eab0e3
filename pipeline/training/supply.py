"""The loop's chunks. With cores to spare, Dr.Jit draws the next one while the engine trains on this one.

Dr.Jit's threads keep their cores busy even without work, so they exist only while a chunk is drawn.
"""

import drjit as dr
import mitsuba as mi
from torch import Tensor

from pipeline.sampling.stream import Stream
from pipeline.telemetry.reporter import Reporter


def spare_threads(threads: int, cores: int) -> int:
    """Return how many threads may sample beside the engine's `threads`.

    It is half as many, or none: with fewer, a costly material would be waited for longer than without them.
    """
    needed = -(-threads // 2)
    return needed if threads + needed <= cores else 0


class ChunkPrefetcher:
    """Gives the loop its chunks of samples, and starts the next one early if there are spare threads.

    The clock counts as sampling only the time that the loop spends tracing and waiting.
    """

    def __init__(self, stream: Stream, reporter: Reporter, spare: int) -> None:
        self.stream = stream
        self.reporter = reporter
        self.clock = reporter.clock
        self.workers = spare if stream.uses_workers else 0
        self.ahead: mi.Float | None = None

    def take(self, chunk: int, is_last: bool) -> Tensor:
        """Return a chunk's batches, [steps, batch size, columns]. Chunks must be taken in order."""
        with self.clock.phase("sample"):
            if self.ahead is None:
                buffer = self.stream.launch(chunk)
            else:
                dr.sync_thread()
                buffer = self.ahead
        with self.clock.phase("handoff"):  # first, since it waits for every kernel that has been started
            batches = self.stream.hand_off(buffer)
        self.ahead = None
        if self.workers and not is_last:
            with self.clock.phase("sample", continues=True):
                self.ahead = self.stream.start(chunk + 1)
        self.reporter.kernels.ahead = int(self.ahead is not None)
        return batches

    def wait(self) -> None:
        """Wait for the chunk that is under way, so that this time counts as sampling."""
        if self.ahead is not None:
            with self.clock.phase("sample", continues=True):
                dr.sync_thread()
