"""A PyTorch profiler trace of a few steps."""

import logging
from pathlib import Path

import torch
from torch.profiler import profile, record_function

from pipeline.sampling.stream import Stream
from pipeline.training_engines.base import Engine

log = logging.getLogger(__name__)

STEPS = 10


def write_trace(stream: Stream, engine: Engine, path: Path) -> None:
    """Profile a few steps and undo them, so that neither the run's result nor its timings change."""
    with engine.state.preserved(), profile(record_shapes=True) as profiler:
        for chunk in range(-(-STEPS // stream.steps_per_launch)):
            with record_function("sample"):
                buffer = stream.launch(chunk)
            with record_function("handoff"):
                batches = stream.hand_off(buffer)
            with record_function("train"):
                engine.advance(batches[:STEPS])
        if engine.weights.is_cuda:
            torch.cuda.synchronize()
    profiler.export_chrome_trace(str(path))
    log.info(f"Wrote a trace to {path}. Open it in Perfetto or chrome://tracing.")
