"""Writing TensorBoard's event files.

We write the files ourselves, with one record for all of an interval's numbers. PyTorch's `SummaryWriter` writes a
record for each number, which would cost a tenth of a fused run's time.
"""

import contextlib
import io
import os
import struct
import time
from collections.abc import Mapping
from pathlib import Path

import google_crc32c
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_FLOAT, DT_STRING
from tensorboard.plugins.custom_scalar import layout_pb2, metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from pipeline.files import writing
from pipeline.stages import STAGES, name_the_largest
from pipeline.telemetry.console import markdown_table

# The Custom Scalars tab: its sections, their charts, and the tags that each chart draws. A line takes the colour of its
# run, so phases in one chart could not be told apart, and each has its own.
LAYOUT: dict[str, dict[str, tuple[str, ...]]] = {
    "Time per step": {
        "Whole step (ms)": ("time/step_ms",),
        "Training (ms)": ("time/train_ms",),
        "Sampling (ms)": ("time/sample_ms",),
        "Hand-off (ms)": ("time/handoff_ms",),
        "Latents (ms)": ("time/latents_ms",),
        "Samples per second": ("throughput/samples_per_s",),
    },
    "Time of the whole run": {f"{name.capitalize()} (s)": (f"stage/{name}",) for name in STAGES},
    "Kernels and loss": {
        "Dr.Jit kernels per step": ("kernels/per_step",),
        "Recompiles (should be 0)": ("kernels/recompiles", "kernels/torch_recompiles"),
        "Loss": ("loss/train",),
        "Validation SMAPE": ("quality/validation_smape",),
    },
}

BAR_LENGTH = 40  # characters, for the whole of a run's time

# These are fixed by TensorBoard's file format.
CRC_MASK = 0xA282EAD8
RGB_COLORSPACE = 3
TEXT_PLUGIN = "text"
HPARAMS_PLUGIN = "hparams"
HPARAMS_TAG = "_hparams_/session_start_info"


def _with_checksum(content: bytes) -> bytes:
    """Append the "masked" CRC of the TFRecord format: the CRC-32C, rotated by 15 bits, plus a constant."""
    crc = google_crc32c.value(content)  # TensorBoard's own writer computes it in Python, byte by byte.
    rotated = crc >> 15 | crc << 17
    return content + struct.pack("<I", (rotated + CRC_MASK) % 2**32)


def _record(payload: bytes) -> bytes:
    """Return a TFRecord, which is the payload's length and then the payload, each with a checksum."""
    length = struct.pack("<Q", len(payload))
    return _with_checksum(length) + _with_checksum(payload)


def _layout_summary() -> Summary:
    """Return LAYOUT in the form that TensorBoard reads."""
    layout = layout_pb2.Layout()
    for section_title, charts in LAYOUT.items():
        section = layout.category.add(title=section_title)
        for chart_title, tags in charts.items():
            chart = section.chart.add(title=chart_title)
            chart.multiline.tag.extend(f"^{tag}$" for tag in tags)  # It takes regular expressions.
    value = Summary.Value(tag=metadata.CONFIG_SUMMARY_TAG, metadata=metadata.create_summary_metadata())
    value.tensor.dtype = DT_STRING
    value.tensor.string_val.append(layout.SerializeToString())
    return Summary(value=[value])


def _hparams_summary(values: Mapping[str, object], trial: str) -> Summary:
    """Return what TensorBoard's `hparams_pb` does. Importing that would take a thirtieth of a short run."""
    data = HParamsPluginData()
    session = data.session_start_info
    session.group_name = trial
    session.start_time_secs = time.time()
    for key, setting in values.items():
        if isinstance(setting, bool):
            session.hparams[key].bool_value = setting
        elif isinstance(setting, int | float):
            session.hparams[key].number_value = setting
        else:
            session.hparams[key].string_value = str(setting)

    value = Summary.Value(tag=HPARAMS_TAG)
    value.metadata.plugin_data.plugin_name = HPARAMS_PLUGIN
    value.metadata.plugin_data.content = data.SerializeToString()
    value.tensor.dtype = DT_FLOAT
    value.tensor.tensor_shape.dim.add(size=0)
    return Summary(value=[value])


class Board:
    """A new event file in `folder`. Every event is flushed at once, so TensorBoard can follow a run as it trains."""

    def __init__(self, folder: Path) -> None:
        # TensorBoard reads a folder's files in the order of their names.
        self.path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        with writing(self.path):
            folder.mkdir(parents=True, exist_ok=True)
            self.file = self.path.open("wb")
        self.scalar_events: dict[tuple[str, ...], tuple[Event, list[Summary.Value]]] = {}  # by their tags
        self._write(Event(file_version="brain.Event:2"))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        try:
            self.file.write(_record(event.SerializeToString()))
            self.file.flush()
        except OSError:  # Entering `writing` each time would cost more than the write.
            with writing(self.path):
                raise

    def begin(self, first_step: int) -> None:
        """Hide what an earlier attempt logged from this step on, and lay out the timing panels."""
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))
        self._write(Event(step=first_step, summary=_layout_summary()))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Log numbers, by their tags."""
        # Each interval has the same tags, and filling in their event again is quicker than building one.
        tags = tuple(values)
        if tags not in self.scalar_events:
            event = Event(summary=Summary(value=[Summary.Value(tag=tag) for tag in tags]))
            self.scalar_events[tags] = (event, list(event.summary.value))
        event, entries = self.scalar_events[tags]
        event.step = step
        for entry, value in zip(entries, values.values(), strict=True):
            entry.simple_value = value
        self._write(event)

    def stages(self, step: int, seconds: Mapping[str, float]) -> None:
        """Log the seconds of the whole run's stages, as numbers and as a table in the Text tab."""
        if not seconds:
            return
        self.scalars(step, {f"stage/{name}": spent for name, spent in seconds.items()})

        # Each number has a chart with a scale of its own, so only the table shows the stages beside one another.
        total = sum(seconds.values())
        rows = [[name, f"{spent:.2f}", "█" * round(BAR_LENGTH * spent / total)] for name, spent in seconds.items()]
        text = f"{markdown_table(['stage', 'seconds', 'share'], rows)}\n\n{name_the_largest(seconds)}"
        value = Summary.Value(tag="stages")
        value.metadata.plugin_data.plugin_name = TEXT_PLUGIN
        value.tensor.dtype = DT_STRING
        value.tensor.string_val.append(text.encode())
        self._write(Event(step=step, summary=Summary(value=[value])))

    def image(self, step: int, tag: str, png: bytes) -> None:
        """Log a picture, given the content of its PNG file."""
        width, height = Image.open(io.BytesIO(png)).size
        image = Summary.Image(height=height, width=width, colorspace=RGB_COLORSPACE, encoded_image_string=png)
        self._write(Event(step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)])))

    def settings(self, step: int, values: Mapping[str, object]) -> None:
        """Log the run's row in the HParams tab. TensorBoard fills in that row's metrics from the run's scalars."""
        folder = self.path.parent
        summary = _hparams_summary(values, trial=f"{folder.name} in {folder.parent.name}")
        self._write(Event(step=step, summary=summary))

    def close(self) -> None:
        """Close the file."""
        with contextlib.suppress(OSError):  # Every write has been flushed, or its failure has been reported.
            self.file.close()
