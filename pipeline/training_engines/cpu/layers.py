"""The forward and the backward pass through the MLP, for one tile.

A sample is a row of each matrix, as it is in Dr.Jit's buffer, so the first layer reads that buffer in place. A layer's
*delta* [TILE, outputs] is the derivative of the loss by its pre-activations. With W for its weights:

    forward    outputs = activation(inputs @ W + bias)
    backward   gradient of W += inputsᵀ @ delta
               delta of the layer before = (delta @ Wᵀ) * the slope of that layer's activation

The backward pass needs a layer's inputs for the last time just as it finds their delta, so it overwrites them with it.
"""

from functools import partial

from pipeline.training_engines.cpu.activations import activate, backpropagate
from pipeline.training_engines.cpu.formula_layer import FormulaLayer
from pipeline.training_engines.cpu.ir import Code, Matrix, Value
from pipeline.training_engines.cpu.matmul import Cell, ProductShape, product
from pipeline.training_engines.cpu.output_layer import OutputLayer
from pipeline.training_engines.cpu.pixel_layer import PixelLayer
from pipeline.training_engines.cpu.plan import TILE, KernelPlan, PlannedLayer
from pipeline.training_engines.pixel_loss import PixelLoss


def _forward(layer: PlannedLayer, inputs: Matrix, state: Value, outputs: Matrix) -> None:
    """Compute a hidden layer's outputs [TILE, outputs] from its inputs [TILE, inputs]."""
    block = layer.stage.block
    weights = layer.layout.weights.within(state)
    bias = weights.at(block.inputs).with_pitch(0)  # Every sample gets the same row.

    def store_activated(cell: Cell, y: Value) -> None:
        cell(outputs).store(activate(layer.stage.activation, y))

    product(inputs, weights, ProductShape(TILE, block.inputs, block.outputs), store_activated, start=bias)


def _backward(
    layer: PlannedLayer, is_first: bool, inputs: Matrix, state: Value, delta: Matrix, gradient: Matrix
) -> None:
    """Add to a hidden layer's gradient [inputs + 1, outputs], and replace its inputs by the layer before's delta."""
    block = layer.stage.block

    # The bias is the weight of one more input, which is always 1.
    shape = ProductShape(block.inputs + 1, TILE, block.outputs)
    product(inputs.T, delta, shape, gradient, start=gradient, ones=True)
    if is_first:
        return

    def store_delta(cell: Cell, by_input: Value) -> None:
        # All hidden layers have the same activation, so this layer's stands for that of the one before.
        cell(inputs).store(backpropagate(layer.stage.activation, cell(inputs).vector(), by_input))

    transposed_weights = layer.layout.transposed_weights.within(state)
    product(delta, transposed_weights, ProductShape(TILE, block.outputs, block.inputs), store_delta)


def add_tile_gradient(
    code: Code, plan: KernelPlan, rows: Value, shared: Value, shard: Value, scratch: Value, error_weight: Value
) -> None:
    """Add a tile's part of the loss, and of its gradient, to a shard's.

    Args:
        rows: The address of the tile's samples [TILE, row_length].
        shared, shard, scratch: The addresses of the three kinds of memory, which plan.py describes.
        error_weight: The weight of one channel of one sample in the loss, which is a mean over the batch.
    """
    hidden_layers = plan.layers[:-1]
    samples = Matrix(rows, plan.row_length)

    # Hidden layer i reads entry i of this list, and writes the next.
    activations = [samples, *(layer.outputs.within(scratch) for layer in hidden_layers)]
    for i, layer in enumerate(hidden_layers):
        name = f"forward {layer.layout.name} {activations[i].pitch}"
        code.call(name, partial(_forward, layer), activations[i], layer.state(shared), activations[i + 1])

    labels = samples.at(column=plan.layers[0].stage.block.inputs)
    recorded_layer = PixelLayer if isinstance(plan.loss, PixelLoss) else FormulaLayer
    last_layer = OutputLayer if isinstance(plan.loss, str) else recorded_layer
    output_layer = last_layer(plan, activations[-1], shared, shard, scratch)
    output_layer.forward_and_backward(labels, error_weight)

    for i, layer in reversed(list(enumerate(hidden_layers))):
        is_first = i == 0
        kind = "first backward" if is_first else "backward"
        name = f"{kind} {layer.layout.name} {activations[i].pitch}"
        delta = activations[i + 1]
        gradient = layer.gradient.within(shard)
        code.call(name, partial(_backward, layer, is_first), activations[i], layer.state(shared), delta, gradient)


def store_input_gradient(plan: KernelPlan, out: Value, shared: Value, scratch: Value) -> None:
    """Take the backward pass of `add_tile_gradient` on to the inputs, and store [TILE, gradient_length] at `out`."""
    layer = plan.layers[0]
    block = layer.stage.block
    delta = layer.outputs.within(scratch)
    transposed_weights = layer.layout.transposed_weights.within(layer.state(shared))
    shape = ProductShape(TILE, block.outputs, block.inputs)
    product(delta, transposed_weights, shape, Matrix(out, plan.gradient_length))
