"""The fastest peer: the slice in JAX, as `jit` over `scan`, fed by our own sampler with no copy."""

import dataclasses
import functools
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pipeline.benchmark.case import Case, Way
from pipeline.benchmark.ours import make_trainer
from pipeline.engines.losses import FLOOR
from pipeline.engines.optimizers import EPSILON
from pipeline.engines.schedule import step_sizes


def _loss(samples_last: bool, layers: Any, batch: jax.Array) -> jax.Array:
    x, target = (batch.T[:3], batch.T[3:6]) if samples_last else (batch[:, :3], batch[:, 3:6])
    for index, (weight, bias) in enumerate(layers):
        x = jax.nn.relu(x) if index else x
        x = weight.T @ x + bias[:, None] if samples_last else x @ weight + bias
    return jnp.mean(jnp.square(x - target) / (jnp.square(jax.lax.stop_gradient(x)) + FLOOR))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _take_steps(samples_last: bool, unroll: int, state: Any, batches: jax.Array, rates: jax.Array) -> Any:
    def step(state: Any, given: tuple[jax.Array, jax.Array]) -> Any:
        (layers, mean, variance), (batch, rate) = state, given
        loss, gradient = jax.value_and_grad(_loss, argnums=1)(samples_last, layers, batch)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        variance = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, variance, gradient)
        layers = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + EPSILON), layers, mean, variance)
        return (layers, mean, variance), loss

    return jax.lax.scan(step, state, (batches, rates), unroll=unroll)


class InJax(Way):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.trainer = make_trainer(dataclasses.replace(case, way="eager"))
        self.granule, self.chunk = self.trainer.stream.steps_per_launch, 0
        layers = [(np.array(layer.weight.T), layer.bias) for layer in self.trainer.state.net.export().layers]
        self.state = (layers, *[jax.tree.map(np.zeros_like, layers)] * 2)
        self.form = (True, 1)
        self.run(self.granule)

    def tune(self) -> None:
        """Keep whichever memory layout and unrolling is fastest here."""

        def seconds(form: tuple[bool, int]) -> float:
            self.form, times = form, []
            for _ in range(6):
                started = time.perf_counter()
                self.run(self.granule)
                times.append(time.perf_counter() - started)
            return min(times)

        self.form = min([(samples_last, unroll) for samples_last in (True, False) for unroll in (1, 4)], key=seconds)

    def run(self, steps: int) -> None:
        stream, config = self.trainer.stream, self.trainer.config
        for _ in range(steps // self.granule):
            batches = jnp.from_dlpack(stream.hand_off(stream.launch(self.chunk)))
            rates = step_sizes(config.optimizer, config.steps, self.chunk * self.granule, self.granule)
            self.state, losses = _take_steps(*self.form, self.state, batches, rates)
            self.loss = float(losses[-1])  # waits, so that Dr.Jit may reuse the buffer
            self.chunk += 1
