"""A plain MLP in Dr.Jit, with its weights compiled in, and arranged for the speed of a render.

It gives what `traced.run` gives, but for rounding.
"""

from collections.abc import Collection, Sequence

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks import traced
from pipeline.frameworks.traced import DRJIT, Value
from pipeline.model.graph import SMELU_WIDTH, Graph, Stage
from pipeline.model.ops import Array

SUMS_AT_A_TIME = 12  # With an input and a weight, they fit the 16 registers of AVX2.
NEGLIGIBLE = 1e-20  # A sum times this is lost in rounding, and yet a compiler cannot leave it out.


def _add_products(sums: Value, inputs: Value, matrix: np.ndarray) -> Value:
    """Return sums + inputs @ matrix, for a matrix [inputs, sums].

    A block of the sums stays in registers, while each input in turn is added to all of them.
    """
    backend = dr.backend_v(mi.Float)
    results: Value = []
    block_count = -(-len(sums) // SUMS_AT_A_TIME)
    for columns in np.array_split(np.arange(len(sums)), block_count):
        block = [sums[column] for column in columns]
        if results and backend == dr.JitBackend.LLVM:
            # Make each sum wait for one of the block before. Otherwise LLVM interleaves the blocks, runs out of
            # registers, and doubles the code, whose size is what limits the speed.
            earlier = results[-len(block) :]
            block = [dr.fma(done, NEGLIGIBLE, total) for done, total in zip(earlier, block, strict=True)]
        for x, weights in zip(inputs, matrix[:, columns].tolist(), strict=True):
            dr.detail.new_scope(backend)  # Within one scope, Dr.Jit would finish each sum before it starts the next.
            block = [dr.fma(x, weight, total) for weight, total in zip(weights, block, strict=True)]
        results += block
    return results


def _shifted_smelu(shifted: "mi.Float") -> "mi.Float":
    """Return SmeLU(x), given x + SMELU_WIDTH. This form takes half of the usual one's operations."""
    rise = dr.minimum(dr.maximum(shifted, 0), 2 * SMELU_WIDTH)
    return rise * dr.fma(rise, -0.5, shifted) * (0.5 / SMELU_WIDTH)


class CompiledMlp:
    """Evaluates the layers in two steps, `start` and `finish`.

    A hit evaluates the network for two directions, and `start` takes only the inputs that are the same for both, whose
    indices are `early_inputs`. Its work is then traced twice in the same form, and the compiler keeps one copy.
    """

    def __init__(self, stages: Sequence[Stage], weights: np.ndarray, early_inputs: Collection[int]) -> None:
        self.activations = [_shifted_smelu if stage.activation == "smelu" else DRJIT.relu for stage in stages[:-1]]
        self.matrices = [stage.block.of(weights)[:-1] for stage in stages]
        self.biases = [stage.block.of(weights)[-1] + SMELU_WIDTH * (stage.activation == "smelu") for stage in stages]
        self.early = sorted(early_inputs)
        self.late = [index for index in range(stages[0].block.inputs) if index not in early_inputs]

    def _bias(self, layer: int) -> Value:
        return [mi.Float(bias) for bias in self.biases[layer].tolist()]

    def start(self, inputs: Value) -> Value:
        """Return the first layer's sums over the early inputs."""
        return _add_products(self._bias(0), [inputs[index] for index in self.early], self.matrices[0][self.early])

    def finish(self, sums: Value, inputs: Value) -> Value:
        """Return the outputs, from what `start` gave and the same inputs."""
        sums = _add_products(sums, [inputs[index] for index in self.late], self.matrices[0][self.late])
        for layer, activation in enumerate(self.activations, start=1):
            sums = _add_products(self._bias(layer), [activation(x) for x in sums], self.matrices[layer])
        return sums


def run(graph: Graph, weights: np.ndarray, inputs: Sequence[Array]) -> Value:
    """Evaluate a graph in one step, as a head is."""
    if not graph.stages:
        return traced.run(graph, weights, inputs)
    mlp = CompiledMlp(graph.stages, weights, early_inputs=())
    values = [mi.Float(x) for x in inputs]
    return mlp.finish(mlp.start(values), values)
