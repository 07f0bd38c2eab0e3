"""The training loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pipeline.config import TrainConfig
from pipeline.engines.base import Engine
from pipeline.runtime import drjit_threads
from pipeline.sampling.stream import Stream
from pipeline.telemetry.reporter import Reporter
from pipeline.training.signals import DeferredSignals
from pipeline.training.stopping import Stopper
from pipeline.training.supply import Supply

TIMED_SPAN = 50


@dataclass(frozen=True)
class Span:
    """Steps that an engine takes in one call: they lie in one chunk, and nothing falls due between them."""

    chunk: int
    batches: slice  # of the chunk
    starts_chunk: bool
    unused_share: float  # of the chunk, after this span
    ends_interval: bool
    ends_checkpoint: bool
    in_last_chunk: bool = False


def spans(
    config: TrainConfig, steps_per_launch: int, start: int, last_step: Callable[[], int] | None = None
) -> Iterator[Span]:
    """`last_step` is asked anew before each, since an early end moves it."""
    periods = (steps_per_launch, config.log_interval, config.checkpoint_interval or config.steps)
    step = start
    while step < (last := last_step() if last_step else config.steps):
        end = min(last, *((step // period + 1) * period for period in periods))
        if config.stop.seconds:  # look at the clock often, and soonest while the speed is unknown
            end = min(end, step + min(max((step - start) // 4, 5), TIMED_SPAN))
        first, served = step % steps_per_launch, steps_per_launch * config.sampling.reuse
        yield Span(
            chunk=step // served,
            batches=slice(first, first + end - step),
            starts_chunk=step % served == 0 or step == start,
            in_last_chunk=step // served == (last - 1) // served,
            unused_share=(-end % served) / served,
            ends_interval=end % periods[1] == 0 or end == last,
            ends_checkpoint=end % periods[2] == 0 or end == last,
        )
        step = end


def train(
    stream: Stream,
    engine: Engine,
    reporter: Reporter,
    save: Callable[[], None],
    stopper: Stopper | None = None,
    spare: int = 0,
) -> None:
    clock, state, config = reporter.clock, engine.state, engine.config
    supply = Supply(stream, reporter, spare)
    # Dr.Jit's idle workers spin on their cores, so beyond the spare ones they exist only during a launch.
    with DeferredSignals() as signals, drjit_threads(1 + supply.workers):
        for span in spans(config, stream.steps_per_launch, state.step, lambda: state.last_step(config)):
            if span.starts_chunk:
                chunk = supply.take(span.chunk, span.in_last_chunk)
            with clock.phase("train"):
                losses = engine.advance(chunk[span.batches])
            reporter.add(losses)

            # The host waits for the device only here.
            if span.ends_interval or span.ends_checkpoint or config.stop.seconds:
                supply.wait()
            if span.ends_interval:
                reporter.report(span.unused_share)
            if stopper and span.ends_interval:
                stopper.watch_the_error(reporter.smape, chunk)
            if stopper and config.stop.seconds:
                reporter.settle()
                stopper.watch_the_clock()
            if span.ends_checkpoint or signals.pending:
                reporter.check_state()  # a diverged state must not replace a good checkpoint
                save()
                signals.deliver(state.step)
