"""The training loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pipeline.config import TrainConfig
from pipeline.engines.base import Engine
from pipeline.runtime import drjit_threads
from pipeline.sampling.stream import Stream
from pipeline.telemetry.reporter import Reporter
from pipeline.training.signals import DeferredSignals


@dataclass(frozen=True)
class Span:
    """Steps that an engine takes in one call: they lie in one chunk, and nothing falls due between them."""

    chunk: int
    batches: slice  # of the chunk
    starts_chunk: bool
    unused_share: float  # of the chunk, after this span
    ends_interval: bool
    ends_checkpoint: bool


def spans(config: TrainConfig, steps_per_launch: int, start: int) -> Iterator[Span]:
    periods = (steps_per_launch, config.log_interval, config.checkpoint_interval or config.steps)
    step = start
    while step < config.steps:
        end = min(config.steps, *((step // period + 1) * period for period in periods))
        chunk, first = divmod(step, steps_per_launch)
        yield Span(
            chunk=chunk,
            batches=slice(first, first + end - step),
            starts_chunk=first == 0 or step == start,
            unused_share=(-end % steps_per_launch) / steps_per_launch,
            ends_interval=end % periods[1] == 0 or end == config.steps,
            ends_checkpoint=end % periods[2] == 0 or end == config.steps,
        )
        step = end


def train(stream: Stream, engine: Engine, reporter: Reporter, save: Callable[[], None]) -> None:
    clock = reporter.clock
    # Dr.Jit's idle workers spin on the cores that the engine needs, so they exist only during a launch.
    with DeferredSignals() as signals, drjit_threads(1):
        for span in spans(engine.config, stream.steps_per_launch, start=engine.state.step):
            if span.starts_chunk:
                with clock.phase("sample"):
                    buffer = stream.launch(span.chunk)
                with clock.phase("handoff"):
                    chunk = stream.hand_off(buffer)
            with clock.phase("train"):
                losses = engine.advance(chunk[span.batches])
            reporter.add(losses)

            # The host waits for the device only here.
            if span.ends_interval:
                reporter.report(span.unused_share)
            if span.ends_checkpoint or signals.pending:
                reporter.check_state()  # a diverged state must not replace a good checkpoint
                save()
                signals.deliver(engine.state.step)
