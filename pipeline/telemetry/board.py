"""TensorBoard's event files. An interval is one record: `SummaryWriter` would cost a tenth of a fused run."""

import contextlib
import io
import os
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google_crc32c
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_STRING
from tensorboard.plugins.custom_scalar import layout_pb2, metadata
from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from pipeline.files import writing

# A chart for each phase: lines take their run's colour, so phases in one chart could not be told apart.
LAYOUT: dict[str, dict[str, tuple[str, ...]]] = {
    "Time per step": {
        "Whole step (ms)": ("time/step_ms",),
        "Training (ms)": ("time/train_ms",),
        "Sampling (ms)": ("time/sample_ms",),
        "Hand-off (ms)": ("time/handoff_ms",),
        "Samples per second": ("throughput/samples_per_s",),
    },
    "Kernels and loss": {
        "Dr.Jit kernels per step": ("kernels/per_step",),
        "Recompiles (should be 0)": ("kernels/recompiles", "kernels/torch_recompiles"),
        "Loss": ("loss/train",),
        "Validation SMAPE": ("quality/validation_smape",),
    },
}


def _with_checksum(content: bytes) -> bytes:
    """TFRecord's masked CRC. TensorBoard's own writer computes it in Python, byte by byte."""
    crc = google_crc32c.value(content)
    return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


class Board:
    def __init__(self, folder: Path) -> None:
        # TensorBoard reads a folder's files in the order of their names.
        self.path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        with writing(self.path):
            folder.mkdir(parents=True, exist_ok=True)
            self.file = self.path.open("wb")
        self._write(file_version="brain.Event:2")

    def _write(self, **fields: Any) -> None:
        event = Event(wall_time=time.time(), **fields).SerializeToString()
        with writing(self.path):
            self.file.write(_with_checksum(struct.pack("<Q", len(event))) + _with_checksum(event))
            self.file.flush()

    def begin(self, first_step: int) -> None:
        """Hide what an earlier attempt logged from this step on, and lay out the timing panels."""
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))
        layout = layout_pb2.Layout()
        for title, charts in LAYOUT.items():
            category = layout.category.add(title=title)
            for name, tags in charts.items():
                category.chart.add(title=name).multiline.tag.extend(f"^{tag}$" for tag in tags)
        value = Summary.Value(tag=metadata.CONFIG_SUMMARY_TAG, metadata=metadata.create_summary_metadata())
        value.tensor.dtype = DT_STRING
        value.tensor.string_val.append(layout.SerializeToString())
        self._write(step=first_step, summary=Summary(value=[value]))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        entries = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._write(step=step, summary=Summary(value=entries))

    def image(self, step: int, tag: str, png: bytes) -> None:
        width, height = Image.open(io.BytesIO(png)).size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=png)
        self._write(step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def settings(self, step: int, values: Mapping[str, Any]) -> None:
        """The run's row in the HParams panel. Its metrics are the run's own scalars."""
        plain = {key: value if isinstance(value, int | float) else str(value) for key, value in values.items()}
        self._write(
            step=step, summary=hparams_pb(plain, trial_id=f"{self.path.parent.name} in {self.path.parent.parent.name}")
        )

    def close(self) -> None:
        with contextlib.suppress(OSError):  # every write was flushed, or has been reported
            self.file.close()
