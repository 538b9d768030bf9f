"""The sweeps that come with fedsweep, which any command finds by name."""

from pathlib import Path

from fedsweep.errors import InputError


def shipped() -> dict[str, Path]:
    root = Path(__file__).parents[2]
    folder = root / "fedsweep_sweeps" if (root / "fedsweep_sweeps").is_dir() else root / "sweeps"  # wheel or checkout
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def locate(sweep: Path) -> Path:
    if sweep.is_file() or sweep.is_fifo():
        return sweep
    if str(sweep) in shipped():
        return shipped()[str(sweep)]
    raise InputError(f"{sweep}: no such file; give a sweep file, or a shipped sweep's name: {', '.join(shipped())}")
