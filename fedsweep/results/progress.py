"""What a running trial sends back to the launcher, which alone writes files."""

from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True, repr=False)
class Snapshot:
    """The rows since the last snapshot, and the state that follows them."""

    rounds: pa.Table
    clients: pa.Table
    checkpoint: bytes
    device: str
    versions: dict[str, str]


@dataclass(frozen=True)
class Progress:
    trial_id: str
    status: str
    round: int = 0
    snapshot: Snapshot | None = None
    error: str | None = None
