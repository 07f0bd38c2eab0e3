"""The Python interface. `pipeline` itself offers these names."""

from pipeline.api.runs import Run, fit, load
from pipeline.api.sampler import Batch, batches
from pipeline.api.scoring import score

__all__ = ["Batch", "Run", "batches", "fit", "load", "score"]
