"""A reference, not a defence."""

from dataclasses import replace

from fedsweep.methods.method import Aggregate, Method, Server
from fedsweep.rules.mean import Mean
from fedsweep.rules.updates import Updates


class Oracle(Method):
    """A reference that no server could run: the mean of the honest clients. The round shows it no other update."""

    name = "oracle"

    def aggregate(self, updates: Updates, server: Server) -> Aggregate:
        return replace(Mean().aggregate(updates, server), details={"reference": True})
