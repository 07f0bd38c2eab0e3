"""The error on a few held-out samples, cheap enough to take in every interval."""

import functools
from collections.abc import Callable

import numpy as np
import torch

from pipeline import spherical
from pipeline.frameworks.own_network import evaluating
from pipeline.frameworks.pytorch import Network, NeuralBSDF
from pipeline.model.graph import ELEMENTWISE, Stage
from pipeline.model.ops import NUMPY
from pipeline.quality.metrics import errors_on
from pipeline.sampling.dataset import Dataset
from pipeline.training_engines.head_training import on_one_thread

SAMPLES_PER_STEP = 4  # of the interval, so that validation costs a fixed fraction of training
MIN_SAMPLES = 256
MAX_SAMPLES = 2048
SEED = 5  # not that of the final metrics
MAX_SERIAL_PRODUCT = 2**18  # multiply-adds. For a larger matrix product, NumPy's BLAS wakes its threads.
MIN_BLOCK = 32  # samples in one such product


class _MlpOnArrays:
    """A plain MLP on fixed inputs, in a few calls of NumPy on buffers that it keeps.

    So few samples cost less to compute than PyTorch takes to dispatch them.
    """

    def __init__(self, stages: tuple[Stage, ...], inputs: np.ndarray, block: int) -> None:
        """`inputs` is [features, N], and one matrix product takes `block` of those samples."""
        self.stages = stages
        self.count = inputs.shape[1]
        blocks = -(-self.count // block)

        # Each layer reads a buffer [blocks, channels + 1, block], whose last channel is 1, for the bias.
        widths = [len(inputs), *(stage.block.outputs for stage in stages)]
        self.buffers = [np.ones((blocks, width + 1, block), np.float32) for width in widths]
        self.values = [buffer[:, :-1] for buffer in self.buffers]
        padded = np.pad(inputs, ((0, 0), (0, blocks * block - self.count)))
        self.values[0][:] = padded.reshape(len(inputs), blocks, block).swapaxes(0, 1)

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """Return the outputs [3, N]."""
        for layer, (block, activation) in enumerate(self.stages):
            outputs = np.matmul(block.of(weights).T, self.buffers[layer], out=self.values[layer + 1])
            if activation == "relu":  # It leaves the ones alone, and a whole buffer is quicker than a part.
                np.maximum(self.buffers[layer + 1], 0, out=self.buffers[layer + 1])
            elif activation:
                outputs[:] = ELEMENTWISE[activation][1](NUMPY, outputs)
        return outputs.swapaxes(0, 1).reshape(outputs.shape[1], -1)[:, : self.count]


def _on_arrays(net: Network, inputs: torch.Tensor) -> _MlpOnArrays | None:
    """Return the network for NumPy, if it is a small MLP on the CPU."""
    if not (isinstance(net, NeuralBSDF) and net.graph.stages and net.weights.device.type == "cpu"):
        return None
    largest_matrix = max(block.stop - block.start for block in net.graph.blocks)
    block = min(MAX_SERIAL_PRODUCT // largest_matrix, inputs.shape[1])
    if block < MIN_BLOCK:
        return None
    blocks = -(-inputs.shape[1] // block)
    even_block = -(-inputs.shape[1] // blocks)
    return _MlpOnArrays(net.graph.stages, inputs.numpy(), even_block)


class Validation:
    """Call it for the SMAPE of a network that is being trained."""

    def __init__(self, dataset: Dataset, net: Network, log_interval: int | None, latents_change: bool = False) -> None:
        """Without an interval to keep cheap, it takes the most samples."""
        count = min(max(SAMPLES_PER_STEP * (log_interval or MAX_SAMPLES), MIN_SAMPLES), MAX_SAMPLES)
        self.rows = dataset.validation_rows(count, SEED)
        self.net = net
        self.expected = self.rows.value.T.copy()  # [3, N]
        self.lowest_value = dataset.material.traits.lowest_value
        self.latents_change = latents_change
        self.inputs = self._encoded()
        self.leaves = net.leaves()
        self.on_arrays = None if latents_change else _on_arrays(net, self.inputs[0])
        self.scale = self.inputs[1].cpu().numpy()
        self.live_weights = net.weights.detach().numpy() if self.on_arrays else np.zeros(0)  # as training changes them

    def _encoded(self) -> tuple[torch.Tensor, torch.Tensor]:
        rows = self.rows.spread_out()
        point = None if rows.point is None else torch.tensor(rows.point)
        return self.net.encode(torch.tensor(rows.wi), torch.tensor(rows.wo), point)

    def _smape_of(self, values: np.ndarray) -> float:
        """Return the SMAPE of the network's values [3, N]. A noisy reference's own noise is left out."""
        values = np.maximum(values, self.lowest_value)
        if self.rows.noise is None:
            return spherical.smape(values, self.expected)
        return errors_on(self.rows, self.rows.gathered(values.T)).smape or 0.0

    def _smape_on_arrays(self, weights: np.ndarray) -> float:
        assert self.on_arrays
        with np.errstate(all="ignore"):  # A run that diverges is stopped by its loss.
            values = self.net.encoding.decode(NUMPY, list(self.on_arrays(weights)), self.scale, gains=())
            return self._smape_of(np.array(values))

    def later(self) -> Callable[[], float]:
        """Return a function for the SMAPE of the weights as they are now. If it can, it puts off the work."""
        if self.on_arrays:
            return functools.partial(self._smape_on_arrays, self.live_weights.copy())
        smape = self()
        return lambda: smape

    def __call__(self) -> float:
        """The SMAPE of the weights as they are now."""
        if self.on_arrays:
            return self._smape_on_arrays(self.live_weights)

        # Once woken, PyTorch's workers spin on the cores that the fused engine needs.
        with on_one_thread(), torch.no_grad(), evaluating(self.net):
            inputs = self._encoded() if self.latents_change else self.inputs
            found = self.net.predict(*inputs, self.leaves)
        return self._smape_of(np.array(self.net.encoding.gamut.to_srgb(found.cpu().numpy())))
