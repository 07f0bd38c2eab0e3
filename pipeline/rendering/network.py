"""The plugin's network, from its inputs to f·cos: once for single rays, and once for Dr.Jit's arrays."""

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError
from pipeline.frameworks import arrays, traced
from pipeline.frameworks.traced import Value
from pipeline.frameworks.traced_mlp import CompiledMlp
from pipeline.model.features import depends_on_wo
from pipeline.model.model_file import Model
from pipeline.rendering import packet_call
from pipeline.rendering.packet_mlp import PacketMlp

MAX_UNROLLED_WEIGHTS = 1300  # On a CPU, a larger MLP is quicker as `PacketMlp`'s loops than compiled into the kernel.


def is_freezing() -> bool:
    """Tell whether `dr.freeze` is recording. Its replays skip Python, so nothing may be read on the host."""
    return dr.flag(dr.JitFlag.FreezingScope)


class ScalarNetwork:
    """The network on NumPy. Its weights never change."""

    def __init__(self, model: Model) -> None:
        self.graph = model.graph
        self.encoding = model.encoding
        self.weights = model.flat_weights()

    def value(self, inputs: list[float], scale: float, gains: list[float], active: bool) -> "mi.Color3f":
        if not (active and scale > 0):
            return mi.Color3f(0)
        outputs = arrays.run(self.graph, self.weights, inputs)
        return mi.Color3f(*self.encoding.decode(traced.DRJIT, list(map(float, outputs)), float(scale), gains))


class TracedNetwork:
    """The network in Dr.Jit, in the quickest of three forms that can serve.

    - On a CPU, an MLP that is large or `shared` runs outside the kernel, as a `PacketMlp`. That gives no gradients.
    - Otherwise the weights are compiled into the kernel,
    - or the kernel reads them from memory, if they are trainable or shared, or `dr.freeze` is recording.
    """

    def __init__(self, model: Model, trainable: bool, shared: bool) -> None:
        self.graph = model.graph
        self.encoding = model.encoding
        self.trainable = trainable
        self.shared = shared
        self.weights = traced.resident(mi.Float(model.flat_weights()))
        self.early_inputs = [index for index, name in enumerate(model.encoding.features) if not depends_on_wo(name)]
        self._fix(None if trainable else model.flat_weights())

    def _fix(self, constants: np.ndarray | None) -> None:
        """Take these as the weights from now on. With None, they may change at any time."""
        self.constants = constants
        self.packet_mlp = None
        is_worth_a_call = self.shared or self.graph.size > MAX_UNROLLED_WEIGHTS
        if constants is not None and self.graph.stages and is_worth_a_call and packet_call.is_available():
            self.packet_mlp = PacketMlp(self.graph.stages, constants)

    def _run(self, inputs: Value, scale: "mi.Float", gains: Value) -> "mi.Color3f":
        if self.constants is None or self.shared or is_freezing():  # a replay would keep its recording's constants
            outputs = traced.run_in_memory(self.graph, self.weights, inputs)
        else:
            outputs = traced.run(self.graph, self.constants, inputs, self.weights)
        return mi.Color3f(*self.encoding.decode(traced.DRJIT, outputs, scale, gains))

    def _run_in_branch(self, inputs: Value, scale: "mi.Float", gains: Value, active: "mi.Bool") -> "mi.Color3f":
        """Run the network in a branch, so that a packet with no light to scatter skips it.

        The branch also keeps a hit's two evaluations apart. In one block of code, LLVM would load each weight once for
        both, and copy it to the stack in between.
        """

        def skip(*_: object) -> "mi.Color3f":
            return mi.Color3f(0)

        if self.constants is None or self.shared or not self.graph.stages:
            return dr.if_stmt((inputs, scale, gains), active, self._run, skip, mode="symbolic")
        mlp = CompiledMlp(self.graph.stages, self.constants, self.early_inputs)

        def finish(sums: Value, inputs: Value, scale: "mi.Float", gains: Value) -> "mi.Color3f":
            return mi.Color3f(*self.encoding.decode(traced.DRJIT, mlp.finish(sums, inputs), scale, gains))

        return dr.if_stmt((mlp.start(inputs), inputs, scale, gains), active, finish, skip, mode="symbolic")

    def value(self, inputs: Value, scale: "mi.Float", gains: Value, active: "mi.Bool") -> "mi.Color3f":
        active = (scale > 0) & active
        inputs = [mi.Float(x) for x in inputs]
        if not (self.trainable or is_freezing() or dr.grad_enabled(inputs, scale)):
            if not self.packet_mlp:
                return self._run_in_branch(inputs, scale, gains, active)
            value = self.encoding.decode(traced.DRJIT, self.packet_mlp(inputs, active), scale, gains)
            return dr.select(active, mi.Color3f(*value), 0)
        # A NaN in a lane that is not active would still reach the gradients.
        inputs = [dr.select(active, x, 0) for x in inputs]
        gains = [dr.select(active, x, 0) for x in gains]
        return dr.select(active, self._run(inputs, dr.select(active, scale, 0), gains), 0)

    def weights_changed(self) -> None:
        if len(self.weights) != self.graph.size:
            raise PipelineError(f"weights must have {self.graph.size} values, and it has {len(self.weights)}.")
        self.weights[:] = traced.resident(self.weights)
        if self.constants is not None:  # a frozen function's replays change the weights behind Python's back
            self._fix(None if is_freezing() else np.array(self.weights))
