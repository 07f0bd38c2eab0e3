"""Messages and progress: a bar on a terminal, plain lines anywhere else, and every line in the run's log."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar, TextIO

from pipeline.files import writing

ROOT = logging.getLogger("pipeline")
PROGRESS = "progress"  # the attribute in which a line of progress has how much is done, and of how much
MAX_SILENCE_SECONDS = 8.0  # after which the phase that is under way is named


class _Printer(logging.Handler):
    """Prints to whatever sys.stdout is at the time, which a progress bar or a notebook replaces."""

    def __init__(self) -> None:
        super().__init__()
        self.quiet = False
        self.last_shown = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if self.quiet:
            return
        if hasattr(record, PROGRESS) and sys.stdout.isatty():
            self.last_shown = time.monotonic()  # the bar shows it
        elif record.levelno >= logging.WARNING:
            self.show(f"Warning: {record.getMessage()}", sys.stderr)
        else:
            self.show(record.getMessage(), sys.stdout)

    def show(self, text: str, stream: TextIO) -> None:
        self.last_shown = time.monotonic()
        encoding = getattr(stream, "encoding", None) or "utf-8"
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        with suppress(BrokenPipeError):  # `| head` should not cost the run
            print(text, file=stream, flush=True)


_PRINTER = _Printer()
ROOT.addHandler(_PRINTER)
ROOT.setLevel(logging.INFO)
ROOT.propagate = False  # Hydra's root handler would print every line again


@contextmanager
def quietly(quiet: bool = True) -> Iterator[None]:
    """Print nothing inside the block. The run's log still gets every line."""
    before = _PRINTER.quiet
    _PRINTER.quiet = quiet or before
    try:
        yield
    finally:
        _PRINTER.quiet = before


def aside(text: str) -> None:
    """Print a line about work that goes on `quietly`. It goes into no log."""
    _PRINTER.show(text, sys.stdout)


class _Listener(logging.Handler):
    def __init__(self, hear: Callable[[logging.LogRecord], None]) -> None:
        super().__init__()
        self.hear = hear

    def emit(self, record: logging.LogRecord) -> None:
        self.hear(record)


@contextmanager
def listening(hear: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """Hand every message inside the block to a function too, whether it is printed or not."""
    listener = _Listener(hear)
    ROOT.addHandler(listener)
    try:
        yield
    finally:
        ROOT.removeHandler(listener)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yield a list that gets each distinct warning inside the block."""
    warnings: list[str] = []

    def collect(record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING and record.getMessage() not in warnings:
            warnings.append(record.getMessage())

    with listening(collect):
        yield warnings


class _Watchdog(threading.Thread):
    """Breaks a long silence by naming its phase, unless another phase has begun inside that one."""

    active: ClassVar[list["_Watchdog"]] = []  # the innermost is last

    def __init__(self, activity: str) -> None:
        super().__init__(name="progress", daemon=True)
        self.activity = activity
        self.began = time.monotonic()
        self.has_ended = threading.Event()

    def run(self) -> None:
        while not self.has_ended.wait(MAX_SILENCE_SECONDS / 8):
            now = time.monotonic()
            outermost = min(watchdog.began for watchdog in [self, *self.active])
            silence = now - max(_PRINTER.last_shown, outermost)
            if self.active[-1:] == [self] and silence >= MAX_SILENCE_SECONDS:
                _PRINTER.show(f"Still {self.activity} ({now - self.began:.0f} s).", sys.stdout)


@contextmanager
def phase(activity: str) -> Iterator[None]:
    """Show that long work goes on, in lines such as "Still baking the latents (16 s).". It is also a decorator.

    A phase that begins under `quietly` shows nothing. One that began outside it goes on reporting.
    """
    if _PRINTER.quiet:
        yield
        return
    watchdog = _Watchdog(activity)
    watchdog.start()
    _Watchdog.active.append(watchdog)
    try:
        yield
    finally:
        _Watchdog.active.remove(watchdog)
        watchdog.has_ended.set()
        watchdog.join()


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    with writing(path):
        handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handler.handleError = lambda record: None  # type: ignore[method-assign]  # a full disk is reported where it matters
    ROOT.addHandler(handler)
    try:
        yield
    finally:
        ROOT.removeHandler(handler)
        with suppress(OSError):
            handler.close()


@contextmanager
def progress(total: int, done: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Yield a function `show(done, text)`, which moves a bar on a terminal, and prints a line anywhere else."""

    def log_line(done: int, text: str) -> None:
        ROOT.info(f"{done:>{len(str(total))}}/{total}  {text}", extra={PROGRESS: (done, total)})

    if _PRINTER.quiet or not sys.stdout.isatty():
        yield log_line
        return

    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    text_column = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(bar_width=16), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    with Progress(*columns, text_column, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total, completed=done)

        def show(done: int, text: str) -> None:
            log_line(done, text)
            bar.update(task, completed=done, description=text)

        yield show


def markdown_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Lay out a table that is aligned for a terminal. Control characters in users' text become spaces."""
    cells = [
        ["".join(c if c.isprintable() else " " for c in cell).replace("|", "\\|") for cell in row]
        for row in (headings, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
