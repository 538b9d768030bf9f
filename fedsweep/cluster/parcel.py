"""A value on its way through Tune."""

from typing import Any, Self

import cloudpickle


class Parcel:
    """Tune copies and prints each trial's config. This makes that cheap, and delays importing the value's classes."""

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.content = name, cloudpickle.dumps(value)

    def open(self) -> Any:
        return cloudpickle.loads(self.content)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return self.name
