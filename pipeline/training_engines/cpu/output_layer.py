"""The last layer of the MLP for one tile: its outputs, the loss, and its backward pass.

In a hidden layer, a vector holds neighbouring units of one sample. Three outputs would leave most of such a vector
empty. So here a vector holds one channel of a *group* of LANES samples, and the layer's matrices are transposed.
"""

from collections.abc import Sequence

from pipeline.model.layout import CHANNELS
from pipeline.training_engines.cpu.activations import backpropagate
from pipeline.training_engines.cpu.host import LANES
from pipeline.training_engines.cpu.ir import BOOL, FLOAT, Index, Matrix, Value
from pipeline.training_engines.cpu.losses import compare
from pipeline.training_engines.cpu.matmul import Cell, ProductShape, product
from pipeline.training_engines.cpu.plan import CACHE_LINE, TILE, KernelPlan, ceil_div

LABELS = CHANNELS + 1  # A sample's features are followed by its target's RGB and its scale, and then by its kind.


def _pairs(parts: Sequence[Value]) -> list[tuple[Value, Value]]:
    return list(zip(parts[::2], parts[1::2], strict=True))


def _sum_each(parts: Sequence[Value]) -> Value:
    """Given LANES vectors, return the vector whose lane i is the sum of all lanes of parts[i].

    Each round merges pairs of vectors, a and b, by adding lanes that lie `distance` apart. The first round gives
    [a0 + a1, b0 + b1, a2 + a3, b2 + b3, ...]. Short distances come first, since shuffles are cheapest there.
    """
    distance = 1
    while len(parts) > 1:
        # The lanes whose number has the bit `distance` set take their terms from b, and the others from a.
        first_terms = [LANES + lane - distance if lane & distance else lane for lane in range(LANES)]
        second_terms = [lane + distance for lane in first_terms]
        parts = [a.shuffle(b, first_terms) + a.shuffle(b, second_terms) for a, b in _pairs(parts)]
        distance *= 2
    return parts[0]


def _load_columns(labels: Matrix) -> list[Value]:
    """Load a matrix [LANES, LABELS], and return each of its columns as a vector."""
    # Lay the rows end to end, in two long vectors. A column is then every fourth number.
    parts = [labels.at(row).load(LABELS) for row in range(LANES)]
    while len(parts) > 2:
        parts = [a.concatenate(b) for a, b in _pairs(parts)]
    upper, lower = parts
    return [upper.shuffle(lower, range(column, LABELS * LANES, LABELS)) for column in range(LABELS)]


class OutputLayer:
    """Writes the last layer's part of `layers.add_tile_gradient`.

    Attributes:
        inputs: [TILE, width], the outputs of the last hidden layer. They are replaced by that layer's delta.
        weights, gradient: [CHANNELS, width + 1], with the bias in the last column.
        delta: [CHANNELS, TILE], the derivative of the loss by this layer's outputs.
    """

    def __init__(self, plan: KernelPlan, inputs: Matrix, shared: Value, shard: Value, scratch: Value) -> None:
        layer = plan.layers[-1]
        self.plan = plan
        self.code = inputs.code
        self.width = layer.stage.block.inputs
        self.channels = layer.stage.block.outputs
        self.inputs = inputs
        self.weights = layer.layout.weights.within(layer.state(shared))
        self.delta = layer.outputs.within(scratch)
        self.gradient = layer.gradient.within(shard)
        self.shard_loss = plan.shard_loss.within(shard)
        self.zero = self.code.constant(FLOAT, LANES, 0)

    def forward_and_backward(self, labels: Matrix, error_weight: Value) -> None:
        """Compare the tile with its labels [TILE, LABELS + 1], and add to the shard's loss and gradient."""

        def add_group(group: Index, errors: Value, *bias_gradients: Value) -> list[Value]:
            first_sample = group * LANES
            group_inputs = self.inputs.at(first_sample)
            *targets, scale = _load_columns(labels.at(first_sample))
            *_, kind = _load_columns(labels.at(first_sample, 1))  # LLVM drops this if the loss does not read it.
            self._prefetch_group(labels.at(first_sample + TILE))

            updated_bias_gradients = []
            for channel in range(CHANNELS):
                y = self._outputs(group_inputs, channel)
                error, slope = compare(str(self.plan.loss), self.plan.exp_output, y, targets[channel], scale, kind)
                delta = slope * error_weight
                self.delta.at(channel, first_sample).store(delta)
                errors = errors + error
                updated_bias_gradients.append(bias_gradients[channel] + delta)
            return [errors, *updated_bias_gradients]

        # The sums stay apart, lane by lane, until all groups are done.
        errors, *bias_gradients = self.code.loop(TILE // LANES, add_group, [self.zero] * (1 + CHANNELS))
        self.shard_loss.store(self.shard_loss.load() + errors.sum() * error_weight)
        self._add_gradient(bias_gradients)
        self._replace_inputs_by_delta()

    def _prefetch_group(self, rows: Matrix) -> None:
        """Start to fetch a group of the next tile, which is still in the last-level cache."""
        for offset in range(0, LANES * self.plan.row_length, CACHE_LINE):
            rows.at(column=offset).prefetch()

    def _outputs(self, inputs: Matrix, channel: int) -> Value:
        """Return one channel of the network's output for a group of samples, from their inputs [LANES, width]."""
        weights = self.weights.at(channel)
        last_vector = ceil_div(self.width, LANES) - 1

        def add_products(vector: Index, *sums: Value, mask: Value | None = None) -> list[Value]:
            """Extend each sample's dot product by one vector of its inputs."""
            some_weights = weights.at(column=vector * LANES).vector()
            some_inputs = inputs.at(column=vector * LANES)
            if mask is not None:
                some_weights = mask.select(some_weights, 0)
            return [some_weights.multiply_add(some_inputs.at(row).vector(), total) for row, total in enumerate(sums)]

        sums = self.code.loop(last_vector, add_products, [self.zero] * LANES)

        # The bias follows the weights, and may lie in their last vector, where it must not count.
        is_weight = [last_vector * LANES + lane < self.width for lane in range(LANES)]
        sums = add_products(last_vector, *sums, mask=self.code.constant(BOOL, LANES, is_weight))
        return _sum_each(sums) + weights.at(column=self.width).load()

    def _add_gradient(self, bias_gradients: Sequence[Value]) -> None:
        """Add delta @ inputs to the weights' gradient, and the sum of each channel's lanes to its bias's."""
        # The product stores whole vectors, and so may write over the biases. Read them first.
        biases = [self.gradient.at(channel, self.width) for channel in range(CHANNELS)]
        before = [bias.load() for bias in biases]
        product(self.delta, self.inputs, ProductShape(CHANNELS, TILE, self.width), self.gradient, start=self.gradient)
        for bias, so_far, of_tile in zip(biases, before, bias_gradients, strict=True):
            bias.store(so_far + of_tile.sum())

    def _replace_inputs_by_delta(self) -> None:
        activation = self.plan.layers[-2].stage.activation

        def store_delta(cell: Cell, by_input: Value) -> None:
            cell(self.inputs).store(backpropagate(activation, cell(self.inputs).vector(), by_input))

        product(self.delta.T, self.weights, ProductShape(TILE, self.channels, self.width), store_delta)
