"""A value on its way through Tune."""

import pickle
from typing import Any, Self


class Parcel:
    """Tune copies and prints each trial's config. This makes that cheap, and delays importing the value's classes."""

    def __init__(self, value: Any) -> None:
        self.content = pickle.dumps(value)

    def open(self) -> Any:
        return pickle.loads(self.content)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return "Parcel"
