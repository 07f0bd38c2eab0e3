"""The names under which a sweep's job was started. Its config has only what `bsdf=gold` or `+net=siren` expands to."""

import dataclasses
import json
import re
from dataclasses import dataclass, field

from pipeline.files import write_json
from pipeline.run_folder import RunFolder

FILE_NAME = "sweep-job.json"


@dataclass
class JobNames:
    choices: dict[str, str] = field(default_factory=dict)  # the option that was taken in each config group
    overridden: list[str] = field(default_factory=list)  # the groups and keys that its command line set


def write_names(folder: RunFolder, names: JobNames) -> None:
    write_json(folder.path / FILE_NAME, dataclasses.asdict(names))


def read_names(folder: RunFolder) -> JobNames:
    """Without a readable record, a job's folder still spells out what was swept, as in `3_bsdf=gold,net=siren`."""
    try:
        record = json.loads((folder.path / FILE_NAME).read_bytes())
        choices = {group: str(option) for group, option in record["choices"].items()}
        return JobNames(choices, [str(key) for key in record["overridden"]])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        number, _, rest = folder.path.name.partition("_")
        overrides = dict(re.findall(r"(?:^|,)([\w.]+)=([^,=]*)(?=,|$)", rest)) if number.isdigit() else {}
        return JobNames({key: value for key, value in overrides.items() if "." not in key}, list(overrides))
