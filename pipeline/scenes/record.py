"""The record of a conversion, by which `convert` knows the scene that it wrote from one that it must not replace."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.errors import PipelineError
from pipeline.files import write_atomically, write_json
from pipeline.rendering.scenes import RECORD_FILE, SCENE_FILE


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_record(path: Path) -> dict[str, Any] | None:
    try:
        record = json.loads(path.read_bytes())
        return record if isinstance(record["source"], str) and "sha256" in record else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def earlier_warnings(out: Path, model: str | None) -> list[str]:
    """Return the warnings that the last conversion into `out` recorded for this model."""
    entries = (_read_record(out / RECORD_FILE) or {}).get("materials", [])
    return next((entry.get("warnings", []) for entry in entries if model and entry.get("model") == model), [])


def _is_untouched(target: Path, source: Path) -> bool:
    """Tell whether `target` is a conversion of `source` that nobody has edited since."""
    record = _read_record(target.with_name(RECORD_FILE))
    if not (record and target.is_file() and Path(record["source"]).resolve() == source.resolve()):
        return False
    return _sha256(target.read_bytes()) in (record["sha256"], record.get("replaces"))


def _would_overwrite(out: Path, source: Path) -> PipelineError:
    return PipelineError(
        f"out={out} has a {SCENE_FILE} that this would overwrite: it has been edited, or is not a conversion of "
        f"{source.name}. Use another folder."
    )


def require_replaceable(out: Path, source: Path) -> None:
    """Refuse, before any material is fitted, a folder in which the conversion would replace the user's work."""
    target = out / SCENE_FILE
    record = out / RECORD_FILE
    # Fits and a scene with no record may be a conversion that was cut short. `write_scene` can tell.
    may_be_unfinished = (out / "materials").is_dir() and not record.exists()
    if target.is_file() and may_be_unfinished and b'<bsdf type="neural"' in target.read_bytes():
        return
    if target.exists() and not _is_untouched(target, source):
        raise _would_overwrite(out, source)
    if record.exists() and not _read_record(record):
        raise PipelineError(f"out={out} has a {RECORD_FILE} of another kind that this would overwrite. Use another.")


def write_scene(out: Path, source: Path, scene: bytes, details: Mapping[str, Any]) -> None:
    """Write the record and then the scene. The record knows the old scene too, so a failure between is harmless."""
    target = out / SCENE_FILE
    record = {"source": str(source), "sha256": _sha256(scene), **details}
    old = target.read_bytes() if target.exists() else scene
    if old != scene:
        if not _is_untouched(target, source):
            raise _would_overwrite(out, source)
        record["replaces"] = _sha256(old)
    write_json(out / RECORD_FILE, record)
    write_atomically(target, scene)
