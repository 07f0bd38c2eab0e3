"""The benchmark's results, in the form that `bench.json` stores."""

from typing import TypedDict

# Speed-ups are measured against this method, since a comparison with a first attempt would flatter every other one.
BASELINE = "hand-written, tuned"


class TimedCase(TypedDict, total=False):
    """One timed case. If it could not run, it has `unavailable` and no times."""

    # The fields of the `Case`.
    way: str
    variant: str
    threads: int
    workload: str
    batch_size: int
    width: int
    precision: str

    # What the race measures.
    unavailable: str  # The reason why the method cannot run on this machine.
    granule: int  # See `Method.granule`. The race uses it, and does not store it.
    first_step_s: float  # Setting the method up and taking its first step, with any compilation.
    flops: float  # The floating-point operations in one step's matrix products.
    rounds_us: list[float]  # The time of a step in each round.
    step_us: float  # The median of those times.
    spread: float  # Their interquartile range, divided by their median.
    kernels_per_step: float  # Dr.Jit's launches.
    launches_per_step: float  # Those, and PyTorch's and Triton's launches on a GPU.
    telemetry_share: float | None  # The fraction of the time that goes to logging and validation.

    # The rate of the arithmetic, beside that of a large matrix product and the machine's peak.
    gflops: float | None
    sgemm_gflops: float | None
    sgemm_share: float | None
    peak_gflops: float | None
    peak_share: float | None

    # In the ladder only.
    speedup: float  # The step time of `BASELINE`, divided by this one.
    break_even_steps: int | None  # The steps after which a slower start has paid off, compared with `eager`.

    # In the scaling table only.
    auto_threads: int  # What `threads=auto` would choose.
    samples_per_s: float | None


class CommandRow(TypedDict):
    """One measurement of a whole command."""

    what: str
    value: float
    unit: str
    note: str


class RenderRow(TypedDict):
    """One fit in a render, beside its source."""

    material: str
    size: str  # "default" or "auto"
    weights: int
    psnr: float
    source_ns: float  # The source's time for one sample.
    time_ratio: float  # The fit's time, divided by the source's.
    noise_ratio: float  # The variance of its pixels, divided by the source's.


class Results(TypedDict, total=False):
    """A whole run of the benchmark. It has a list of rows for each part that was asked for."""

    machine: dict[str, str | int | None]
    versions: dict[str, str]
    cold_caches: bool
    ladder: list[TimedCase]
    scaling: list[TimedCase]
    losses: list[TimedCase]
    commands: list[CommandRow]
    renders: list[RenderRow]
