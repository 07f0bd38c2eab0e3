"""The trainer's sampler, for a loop that the user owns."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pipeline.api.settings import interpret
from pipeline.config import thread_count, validate
from pipeline.kinds.choice import kind_of
from pipeline.materials.loading import material_for
from pipeline.model.layout import Layout
from pipeline.runtime import available_cores, choose_variant, drjit_threads, using_variant
from pipeline.sampling.stream import Stream
from pipeline.telemetry import console
from pipeline.training.settings import Request
from pipeline.training_engines.choice import auto_threads


class _Columns(dict[str, tuple[Tensor, ...]]):
    """A chunk's columns, each cut into batches on first use: a view costs as much as drawing forty samples."""

    def __init__(self, rows: Tensor, layout: Layout) -> None:
        self.rows = rows
        self.layout = layout

    def __missing__(self, name: str) -> tuple[Tensor, ...]:
        return self.setdefault(name, self.rows[..., getattr(self.layout, name)].unbind())


def _column(name: str, meaning: str) -> Any:
    return property(lambda batch: batch._columns[name][batch._index], doc=meaning)


class Batch:
    """Views of the buffer that Dr.Jit wrote. They keep it alive, so a batch stays valid for as long as it is held."""

    __slots__ = ("_columns", "_index")
    wi = _column("wi", "[N, 3]: the direction to the viewer")
    wo = _column("wo", "[N, 3]: the direction to the light")
    value = _column("value", "[N, 3]: f·cos in sRGB, where a saturated colour has a negative channel")
    features = _column("features", "[N, F]: the default network's inputs")
    point = _column("point", "[N, P]: where on a varying material; for a textured one u, v and the level")
    scale = _column("scale", "[N]: |cos θo|, lifted by model.horizon, for a network's output. 0 for a masked sample")
    kind = _column("kind", "[N]: 0 for a usual sample, 1 at a coarse MIP level, and 2 for a simulator's decoy")

    def __init__(self, columns: _Columns, index: int) -> None:
        self._columns = columns
        self._index = index


def batches(material: Any, **settings: Any) -> Iterator[Batch]:
    """The batches that `fit` would train on, for the same material and settings.

    The latents in their `features` stay as they are baked. The variant and the threads are set only during a launch, so
    the loop's own code sees the process as it was.
    """
    material, asked = interpret(material, settings)
    config = asked.config
    validate(config)
    variant = choose_variant(config.variant, torch.cuda.is_available())
    threads = thread_count(config.threads) or auto_threads(config, available_cores())
    with using_variant(variant), drjit_threads(threads), console.phase("preparing the material"):
        material = material_for(config, material)
        config = Request(asked).resolve(material, variant)
        dataset = kind_of(material, config).dataset
        dataset.require_suitable(config)
        per_launch = int(config.sampling.steps_per_launch)
        encoding = dataset.encoding_for(config.model)
        stream = Stream(dataset, encoding, config.batch_size, per_launch, config.seed, with_directions=True)

    def each() -> Iterator[Batch]:  # apart, so that a mistake is raised by the call and not by the first `next`
        served = per_launch * config.sampling.reuse
        for chunk, first in enumerate(range(0, config.steps, served)):
            with using_variant(variant):
                columns = _Columns(stream.hand_off(stream.launch(chunk)), stream.layout)
            for step in range(min(served, config.steps - first)):
                yield Batch(columns, step % per_launch)

    return each()
