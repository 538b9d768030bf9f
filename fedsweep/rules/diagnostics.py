"""FedStrategist's state vector (its section 4.4), which is recorded for every method."""

from typing import NamedTuple

from fedsweep.rules.updates import Updates


class Diagnostics(NamedTuple):
    norm_variance: float
    mean_cosine: float
    mean_update_norm: float


def diagnose(updates: Updates) -> Diagnostics:
    """The population variance of the norms, the mean cosine over pairs (0 for one update), and the norm of the mean."""
    n, cosines = len(updates), updates.cosines
    return Diagnostics(
        float(updates.norms.var(correction=0)),
        float(cosines.sum() - cosines.trace()) / max(1, n * (n - 1)),
        float(updates.gram.sum().clamp(min=0).sqrt()) / n,
    )
