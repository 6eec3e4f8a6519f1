"""What the parts of the frame namespace share."""

from typing import Generic

from polars_norm._engines.columns import Frame


class OnFrame(Generic[Frame]):
    def __init__(self, frame: Frame) -> None:
        self._frame: Frame = frame  # and nothing derived from it: a DataFrame can change in place
