"""The record of a conversion, by which `convert` knows the scene that it wrote from one that it must not replace."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.errors import PipelineError
from pipeline.files import write_atomically, write_json
from pipeline.ownership import digest_of, set_aside
from pipeline.rendering.scenes import RECORD_FILE, SCENE_FILE

log = logging.getLogger(__name__)


def read_record(path: Path) -> dict[str, Any] | None:
    try:
        record = json.loads(path.read_bytes())
        return record if isinstance(record["source"], str) and "sha256" in record else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def earlier_warnings(out: Path, model: str | None) -> list[str]:
    """Return the warnings that the last conversion into `out` recorded for this model."""
    entries = (read_record(out / RECORD_FILE) or {}).get("materials", [])
    return next((entry.get("warnings", []) for entry in entries if model and entry.get("model") == model), [])


def _is_untouched(target: Path, source: Path) -> bool:
    """Tell whether `target` is a conversion of `source` that nobody has edited since."""
    record = read_record(target.with_name(RECORD_FILE))
    if not (record and target.is_file() and Path(record["source"]).resolve() == source.resolve()):
        return False
    return digest_of(target.read_bytes()) in (record["sha256"], record.get("replaces"))


def _would_overwrite(out: Path, source: Path) -> PipelineError:
    return PipelineError(
        f"out={out} has a {SCENE_FILE} that this would overwrite: it has been edited, or is not a conversion of "
        f"{source.name}. Use another folder."
    )


def require_replaceable(out: Path, source: Path, asset: Path | None = None) -> None:
    """Refuse, before any material is fitted, a folder in which the conversion would replace the user's work.

    `asset` is the glTF file of which `source` is made. All assets of one name have the same `source`.
    """
    target = out / SCENE_FILE
    record = out / RECORD_FILE
    earlier_asset = (read_record(record) or {}).get("asset")
    if asset and earlier_asset and target.exists() and Path(earlier_asset).resolve() != asset.resolve():
        raise PipelineError(
            f"out={out} has a {SCENE_FILE} that this would overwrite: it is not a conversion of {asset}, but of "
            f"{earlier_asset}. Use another folder."
        )
    # Fits and a scene with no record may be a conversion that was cut short. `write_scene` can tell.
    may_be_unfinished = (out / "materials").is_dir() and not record.exists()
    if target.is_file() and may_be_unfinished and b'<bsdf type="neural"' in target.read_bytes():
        return
    if target.exists() and not _is_untouched(target, source):
        raise _would_overwrite(out, source)
    if record.exists() and not read_record(record):
        raise PipelineError(f"out={out} has a {RECORD_FILE} of another kind that this would overwrite. Use another.")


def write_scene(out: Path, source: Path, scene: bytes, details: Mapping[str, Any], asset: Path | None) -> None:
    """Write the record and then the scene. The record knows the old scene too, so a failure between is harmless."""
    target = out / SCENE_FILE
    record = {"source": str(source), "sha256": digest_of(scene), **details}
    earlier_asset = (read_record(out / RECORD_FILE) or {}).get("asset")
    record["asset"] = str(asset) if asset else earlier_asset
    old = target.read_bytes() if target.exists() else scene
    if old != scene:
        if not _is_untouched(target, source):
            raise _would_overwrite(out, source)
        record["replaces"] = digest_of(old)
        if asset and not earlier_asset:  # Earlier releases did not note which asset they converted.
            log.warning(f"{target} may be another asset's, and is kept as {set_aside(target, 'old').name}.")
    write_json(out / RECORD_FILE, record)
    write_atomically(target, scene)
