"""The kernel's main function, `take_steps`, which any number of threads call at once to share a run of steps.

A step has two phases. The first has a task for each shard, which computes that shard's gradient. The second has a task
for each layer, which sums the shards' gradients and updates the layer. All tasks of a run are numbered in order, and a
task's number is its *ticket*. With 4 shards and 3 layers:

    ticket   0  1  2  3 | 4  5  6 | 7  8  9  10 | 11 12 13 | ...
    phase    gradients  | updates | gradients   | updates  |
    step     0                    | 1                      |

The threads share two counters: of the tickets drawn, and of the tasks finished. A thread may draw the next ticket once
all tasks of earlier phases have finished. No task's result depends on which thread runs it.
"""

from functools import partial
from typing import Generic, NamedTuple, TypeVar

from pipeline.cache import code_digest
from pipeline.training_engines.cpu import exchange
from pipeline.training_engines.cpu.exchange import StateAddresses
from pipeline.training_engines.cpu.host import NativeLibrary
from pipeline.training_engines.cpu.ir import FLOAT, INT, POINTER, Code, Loop, Matrix, Value
from pipeline.training_engines.cpu.layers import add_tile_gradient, store_input_gradient
from pipeline.training_engines.cpu.matmul import copy, fill
from pipeline.training_engines.cpu.optimizers import descend, refresh_basis
from pipeline.training_engines.cpu.plan import TILE, KernelPlan, PlannedLayer

# Where the two counters lie in an array of int64. They are far enough apart never to share a cache line.
DRAWN_COUNTER = 0
FINISHED_COUNTER = 16
COUNTERS_LENGTH = 32
SPINS_BEFORE_YIELD = 5_000

# The files, in `pipeline/`, that hold all the code and constants which go into a kernel.
SOURCE_PATTERNS = (
    "training_engines/cpu/**/*.py",
    "training_engines/formula.py",
    "training_engines/losses.py",
    "training_engines/optimizers.py",
    "training_engines/pixel_loss.py",
    "frameworks/symbolic.py",
    "frameworks/derivatives.py",
    "model/*.py",
)

T = TypeVar("T")  # a Python number in Python's call, and a `Value` inside the kernel


class StepConstants(NamedTuple, Generic[T]):
    """The floats that the kernel is given. They are passed in an array, since its arguments are all integers."""

    mean_blend: T  # 1 - beta1
    variance_blend: T  # 1 - beta2
    error_weight: T  # of one channel of one sample in the loss


class StepArguments(NamedTuple, Generic[T]):
    """The arguments of `take_steps`. Those named in COUNTS are integers, and the others are addresses."""

    scratch: T  # the calling thread's own memory
    shared: T
    shards: T  # [shard_count, plan.shard_size]
    batches: T  # [steps, batch_size, plan.row_length]
    rates: T  # [steps]
    losses: T  # [steps], which the kernel writes
    by_inputs: T  # [steps, batch_size, plan.gradient_length], which the kernel writes if `wants_by_inputs`
    counters: T  # [COUNTERS_LENGTH], all zero at the start
    constants: T  # an array of `StepConstants`
    yield_core: T  # the system's function that lets another thread run
    steps: T
    steps_done: T  # before this call
    batch_size: T
    shard_count: T
    refresh_interval: T
    wants_by_inputs: T  # 0 or 1


COUNTS = ("steps", "steps_done", "batch_size", "shard_count", "refresh_interval", "wants_by_inputs")


class _StepWriter:
    """Writes the body of `take_steps`."""

    def __init__(self, plan: KernelPlan, arguments: StepArguments[Value]) -> None:
        self.plan = plan
        self.arguments = arguments
        self.code = arguments.shared.code
        self.tasks_per_step = arguments.shard_count + len(plan.layers)
        self.drawn_counter = Matrix(arguments.counters, element=INT, offset=DRAWN_COUNTER)
        self.finished_counter = Matrix(arguments.counters, element=INT, offset=FINISHED_COUNTER)

    def take_steps(self) -> None:
        """Draw tickets and run their tasks, until none is left."""
        working = Loop(self.code)
        ticket = self._draw_ticket()
        step = ticket // self.tasks_per_step
        task = ticket % self.tasks_per_step
        is_over = step >= self.arguments.steps
        with self.code.if_(~is_over):
            self._run_task(step, task)
            self.finished_counter.atomic_increment()
        working.end(until=is_over)

    def _draw_ticket(self) -> Value:
        """Wait until the next task may start, and return its ticket. At the run's end, return one past the last.

        A thread draws its ticket only after waiting. So a waiting thread that the system puts to sleep holds up no one.
        """
        code = self.code
        shard_count = self.arguments.shard_count

        waiting = Loop(code, [code.integer(0)])
        (spins,) = waiting.variables
        ticket = self.drawn_counter.atomic_load()
        finished = self.finished_counter.atomic_load()
        is_over = ticket >= self.arguments.steps * self.tasks_per_step

        # An update waits for all of its step's gradients, and a gradient for all updates of the step before.
        task = ticket % self.tasks_per_step
        is_update = task >= shard_count
        step_start = ticket - task
        phase_start = step_start + is_update.select(shard_count, 0)
        may_start = ~is_over & (finished >= phase_start)

        # Another thread may draw this ticket first. We then go round again.
        def try_to_draw() -> Value:
            return self.drawn_counter.compare_and_swap(ticket, ticket + 1)

        stops_waiting = code.if_else(may_start, then=try_to_draw, otherwise=is_over)

        # The thread that holds up this phase may be waiting for our core.
        with code.if_(spins > SPINS_BEFORE_YIELD):
            code.call_address(self.arguments.yield_core)
        waiting.end(until=stops_waiting, updated=[spins + 1])
        return ticket

    def _run_task(self, step: Value, task: Value) -> None:
        shard_count = self.arguments.shard_count
        with self.code.if_(task < shard_count):
            self._compute_gradient(step, shard_index=task)

        # The largest layers go first, so that the threads finish at about the same time.
        first, *inner, last = self.plan.layers
        for position, layer in enumerate([*inner, first, last]):
            with self.code.if_((task - shard_count).equals(position)):
                self._update_layer(step, layer)
                if layer is first:  # Any one task of this phase would do.
                    self._store_loss(step)

    def _load_constants(self) -> StepConstants[Value]:
        array = Matrix(self.arguments.constants)
        return StepConstants(*(array.at(column=index).load() for index in range(len(StepConstants._fields))))

    def _compute_gradient(self, step: Value, shard_index: Value) -> None:
        """Fill a shard's memory with its part of the step's gradient and loss."""
        code, plan, arguments = self.code, self.plan, self.arguments
        batch = Matrix(arguments.batches, plan.row_length).at(step * arguments.batch_size)
        shard = Matrix(arguments.shards, plan.shard_size).at(shard_index).address()
        padded_tile = plan.padded_tile.within(arguments.scratch)
        error_weight = self._load_constants().error_weight

        # The batch's tiles are divided as evenly as they can be.
        tile_count = (arguments.batch_size + (TILE - 1)) // TILE
        first_tile = shard_index * tile_count // arguments.shard_count
        end_tile = (shard_index + 1) * tile_count // arguments.shard_count

        fill(Matrix(shard), plan.shard_size, 0)
        for index in code.range(end_tile - first_tile):
            first_sample = (first_tile + index) * TILE
            samples = batch.at(first_sample)
            samples_left = arguments.batch_size - first_sample

            # A short last tile is filled up with rows of zeros, which add nothing to the loss.
            is_short = samples_left < TILE
            with code.if_(is_short):
                fill(padded_tile, TILE * plan.row_length, 0)
                copy(padded_tile, samples, samples_left, plan.row_length)
            rows = is_short.select(padded_tile.address(), samples.address())

            add_tile = partial(add_tile_gradient, code, plan)
            code.call("tile", add_tile, rows, arguments.shared, shard, arguments.scratch, error_weight)
            if plan.gradient_length:
                with code.if_(arguments.wants_by_inputs > 0):
                    self._store_input_gradient(step * arguments.batch_size + first_sample, samples_left)

    def _store_input_gradient(self, first_row: Value, samples_left: Value) -> None:
        """Give the caller the gradient by the inputs of the tile that has just been through the network."""
        code, plan, arguments = self.code, self.plan, self.arguments
        rows = Matrix(arguments.by_inputs, plan.gradient_length).at(first_row)
        padded = plan.padded_gradient.within(arguments.scratch)
        is_short = samples_left < TILE
        out = is_short.select(padded.address(), rows.address())
        code.call("by inputs", partial(store_input_gradient, plan), out, arguments.shared, arguments.scratch)
        with code.if_(is_short):
            copy(rows, padded, samples_left, plan.gradient_length)

    def _update_layer(self, step: Value, layer: PlannedLayer) -> None:
        """Take the optimizer's step for one layer, and refresh SOAP's bases if that is due."""
        code, plan, arguments = self.code, self.plan, self.arguments
        layout = layer.layout
        state = layer.state(arguments.shared)
        rate = Matrix(arguments.rates).at(column=step).load()
        constants = self._load_constants()
        code.call(
            f"descend {layout.name}",
            partial(descend, plan, layout),
            state,
            layer.gradient.within(arguments.shards).address(),
            arguments.shard_count,
            arguments.scratch,
            rate,
            constants.mean_blend,
            constants.variance_blend,
        )
        if plan.is_soap:
            steps_done = arguments.steps_done + step + 1
            with code.if_((steps_done % arguments.refresh_interval).equals(0)):
                code.call(f"refresh {layout.name}", partial(refresh_basis, plan, layout), state, arguments.scratch)

    def _store_loss(self, step: Value) -> None:
        """Add up the shards' parts of the step's loss."""
        by_shard = self.plan.shard_loss.within(self.arguments.shards).with_pitch(self.plan.shard_size)
        zero = self.code.constant(FLOAT, 0, 0)
        loss = self.code.sum(self.arguments.shard_count, lambda shard: by_shard.at(shard).load(), start=zero)
        Matrix(self.arguments.losses).at(column=step).store(loss)


def source(plan: KernelPlan) -> str:
    """Return the kernel's LLVM IR, with the functions `take_steps`, `load` and `store`."""
    code = Code()
    step_types = [INT if name in COUNTS else POINTER for name in StepArguments._fields]
    code.define("take_steps", step_types, lambda *values: _StepWriter(plan, StepArguments(*values)).take_steps())

    state_types = [POINTER] * len(StateAddresses._fields)
    code.define("load", state_types, lambda *values: exchange.load(plan, StateAddresses(*values)))
    code.define("store", state_types, lambda *values: exchange.store(plan, StateAddresses(*values)))
    return code.source()


def kernel_for(plan: KernelPlan) -> NativeLibrary:
    """Return the compiled kernel. It comes from the cache, unless the plan is new or the code that writes it is."""
    return NativeLibrary(identity=f"{code_digest(*SOURCE_PATTERNS)} {plan}", write=partial(source, plan))
