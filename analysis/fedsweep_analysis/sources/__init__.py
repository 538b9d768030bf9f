"""Where results come from: fedsweep's folders, or one log of another tool."""

import os
from collections.abc import Sequence
from pathlib import Path

from fedsweep.errors import InputError
from fedsweep_analysis.results import Results
from fedsweep_analysis.sources.folders import read_folders
from fedsweep_analysis.sources.logs import read_log

Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]


def listed(locations: Locations) -> list[str]:
    return [os.fspath(place) for place in ([locations] if isinstance(locations, str | os.PathLike) else locations)]


def load(locations: Locations) -> Results:
    places = listed(locations)
    if not places:
        raise InputError("give a results folder, several, or one CSV or parquet log")
    for place in places:
        path = Path(place).expanduser()
        if "://" not in place and not path.exists():
            raise InputError(f"{place}: no such file or folder")
        if path.is_file() and len(places) > 1:
            raise InputError(f"{place}: a log is read alone; only results folders can be combined")
        if path.is_file():
            return read_log(path)
    return read_folders(places)
