"""The slice workload in JAX, as `jit` over `scan`. Our own sampler feeds it, with no copy."""

import dataclasses
import functools
import timeit
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pipeline.benchmark.case import Case, Method
from pipeline.benchmark.ours import make_trainer
from pipeline.training_engines.losses import FLOOR
from pipeline.training_engines.optimizers import EPSILON
from pipeline.training_engines.schedule import step_sizes


class _Layer(NamedTuple):
    weight: jax.Array  # [inputs, outputs]
    bias: jax.Array  # [outputs]


class _State(NamedTuple):
    """The network, and Adam's two moments in the same shape."""

    layers: list[_Layer]
    mean: list[_Layer]
    variance: list[_Layer]


class _Form(NamedTuple):
    """The choices that change JAX's speed and leave its result alone."""

    samples_last: bool  # Whether activations are [features, N], and not [N, features].
    unroll: int  # The number of steps in one iteration of the compiled loop.


_FORMS = [_Form(samples_last, unroll) for samples_last in (True, False) for unroll in (1, 4)]


def _loss(layers: list[_Layer], batch: jax.Array, samples_last: bool) -> jax.Array:
    """Return the relative L2 loss of a batch [N, columns], whose first six columns are wo and the target."""
    if samples_last:
        x = batch.T[:3]
        target = batch.T[3:6]
    else:
        x = batch[:, :3]
        target = batch[:, 3:6]
    for index, layer in enumerate(layers):
        if index > 0:
            x = jax.nn.relu(x)
        x = layer.weight.T @ x + layer.bias[:, None] if samples_last else x @ layer.weight + layer.bias
    return jnp.mean(jnp.square(x - target) / (jnp.square(jax.lax.stop_gradient(x)) + FLOOR))


@functools.partial(jax.jit, static_argnames="form")
def _take_steps(form: _Form, state: _State, batches: jax.Array, rates: jax.Array) -> tuple[_State, jax.Array]:
    """Take an Adam step on each of `batches` [steps, N, columns], and return the new state and the losses [steps]."""

    def step(state: _State, batch_and_rate: tuple[jax.Array, jax.Array]) -> tuple[_State, jax.Array]:
        batch, rate = batch_and_rate
        loss, gradient = jax.value_and_grad(_loss)(state.layers, batch, form.samples_last)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state.mean, gradient)
        variance = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, state.variance, gradient)
        # The rate already includes Adam's bias correction.
        layers = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + EPSILON), state.layers, mean, variance)
        return _State(layers, mean, variance), loss

    return jax.lax.scan(step, state, (batches, rates), unroll=form.unroll)


class InJax(Method):
    """JAX starts from our trainer's weights and sees our trainer's samples, so its losses can be checked."""

    loss: float  # The loss of the latest step.

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.trainer = make_trainer(dataclasses.replace(case, way="eager"))
        self.granule = self.trainer.stream.steps_per_launch
        self.chunk = 0
        self.form = _FORMS[0]

        network = self.trainer.state.net.export()
        layers = [_Layer(jnp.array(layer.weight.T), jnp.array(layer.bias)) for layer in network.layers]
        zeros = jax.tree.map(np.zeros_like, layers)
        self.state = _State(layers, mean=zeros, variance=zeros)
        self.run(self.granule)

    def tune(self) -> None:
        self.form = min(_FORMS, key=self._seconds_with)

    def _seconds_with(self, form: _Form) -> float:
        """Return the best of several timings, since the first one includes compilation."""
        self.form = form
        return min(timeit.repeat(lambda: self.run(self.granule), number=1, repeat=6))

    def run(self, steps: int) -> None:
        stream = self.trainer.stream
        config = self.trainer.config
        for _ in range(steps // self.granule):
            batches = jnp.from_dlpack(stream.hand_off(stream.launch(self.chunk)))
            rates = step_sizes(config.optimizer, config.steps, self.chunk * self.granule, self.granule)
            self.state, losses = _take_steps(self.form, self.state, batches, rates)
            self.loss = float(losses[-1])  # This waits for JAX, so that Dr.Jit may reuse the buffer.
            self.chunk += 1
