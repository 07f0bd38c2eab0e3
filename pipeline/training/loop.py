"""The training loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pipeline.config import TrainConfig
from pipeline.runtime import drjit_threads
from pipeline.sampling.stream import Stream
from pipeline.stages import stage
from pipeline.telemetry.reporter import Reporter
from pipeline.training.learning import LatentLearner
from pipeline.training.signals import DeferredSignals
from pipeline.training.stopping import Stopper
from pipeline.training.supply import ChunkPrefetcher
from pipeline.training_engines.base import Engine

TIMED_SPAN = 50  # the most steps between two looks at the clock, under stop.seconds


@dataclass(frozen=True)
class Span:
    """Steps that an engine takes in one call: they lie in one chunk, and nothing falls due between them."""

    chunk: int
    batches: slice  # of the chunk
    starts_chunk: bool
    unused_fraction: float  # of the chunk, after this span
    ends_interval: bool
    ends_checkpoint: bool
    in_last_chunk: bool = False


def spans(
    config: TrainConfig, steps_per_launch: int, start: int, last_step: Callable[[], int] | None = None
) -> Iterator[Span]:
    """Cut the steps from `start` on into spans. `last_step` is asked before each, since an early end moves it."""
    checkpoint_interval = config.checkpoint_interval or config.steps
    periods = (steps_per_launch, config.log_interval, checkpoint_interval)
    steps_per_chunk = steps_per_launch * config.sampling.reuse
    step = start
    while True:
        last = last_step() if last_step else config.steps
        if step >= last:
            return

        # A span ends at the next multiple of any period.
        end = min(last, *((step // period + 1) * period for period in periods))
        if config.stop.seconds:  # look at the clock often, and soonest while the speed is unknown
            steps_to_next_look = min(max((step - start) // 4, 5), TIMED_SPAN)
            end = min(end, step + steps_to_next_look)

        chunk = step // steps_per_chunk
        first_batch = step % steps_per_launch
        yield Span(
            chunk=chunk,
            batches=slice(first_batch, first_batch + end - step),
            starts_chunk=step % steps_per_chunk == 0 or step == start,
            in_last_chunk=chunk == (last - 1) // steps_per_chunk,
            unused_fraction=(-end % steps_per_chunk) / steps_per_chunk,
            ends_interval=end % config.log_interval == 0 or end == last,
            ends_checkpoint=end % checkpoint_interval == 0 or end == last,
        )
        step = end


def train(
    stream: Stream,
    engine: Engine,
    reporter: Reporter,
    save: Callable[[], None],
    stopper: Stopper | None = None,
    spare: int = 0,
    learner: LatentLearner | None = None,
) -> None:
    """Train to the last step, with reports and calls of `save` as they fall due. `spare` threads sample ahead."""
    clock = reporter.clock
    state = engine.state
    config = engine.config
    prefetcher = ChunkPrefetcher(stream, reporter, spare)
    # Dr.Jit's idle workers spin on their cores, so beyond the spare ones they exist only during a launch.
    with DeferredSignals() as signals, drjit_threads(1 + prefetcher.workers):
        for span in spans(config, stream.steps_per_launch, state.step, lambda: state.last_step(config)):
            if span.starts_chunk:
                chunk = prefetcher.take(span.chunk, span.in_last_chunk)
            by_inputs = learner.room_for(state.step, span.batches) if learner else None
            with clock.phase("train"):
                losses = engine.advance(chunk[span.batches], by_inputs)
            if learner and span.unused_fraction == 0:
                with clock.phase("latents"):
                    learner.update(state)
            if span.unused_fraction == 0:
                state.renew_snapshot()
            reporter.add(losses)

            # The host waits for the device only here.
            if span.ends_interval or span.ends_checkpoint or config.stop.seconds:
                prefetcher.wait()
            if span.ends_interval:
                with stage("scoring"):
                    if learner:
                        learner.download()
                    reporter.report(span.unused_fraction)
            if stopper and span.ends_interval:
                stopper.watch_the_error(reporter.smape, chunk)
            if stopper and config.stop.seconds:
                reporter.settle()
                stopper.watch_the_clock()
            if span.ends_checkpoint or signals.pending:
                reporter.check_state()  # a diverged state must not replace a good checkpoint
                save()
                signals.deliver(state.step)
    clock.book_stages()
