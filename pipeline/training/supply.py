"""The loop's chunks. With cores to spare, Dr.Jit draws the next one while the engine trains on this one."""

import drjit as dr
import mitsuba as mi
from torch import Tensor

from pipeline.sampling.stream import Stream
from pipeline.telemetry.reporter import Reporter


def spare_threads(threads: int, cores: int) -> int:
    """With under half of the engine's number, a costly material would be waited for longer than without them."""
    needed = -(-threads // 2)
    return needed if threads + needed <= cores else 0


class Supply:
    """The panels show the time that the loop spends tracing and waiting, and each launch with the steps it serves."""

    def __init__(self, stream: Stream, reporter: Reporter, spare: int) -> None:
        self.stream, self.reporter, self.clock = stream, reporter, reporter.clock
        self.workers = spare if stream.uses_workers else 0
        self.ahead: mi.Float | None = None

    def take(self, chunk: int, is_last: bool) -> Tensor:
        """Chunks are taken in order."""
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
        """Counting kernels waits for them, and that time is sampling's."""
        if self.ahead is not None:
            with self.clock.phase("sample", continues=True):
                dr.sync_thread()
