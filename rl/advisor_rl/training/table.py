"""Training rows on the device, in one tensor, so that a batch is one gather."""

import torch
from torch import Tensor


class Table:
    """`fixed` rows that stay, then a ring. A row's number counts all that were added before it."""

    def __init__(self, fixed: int, capacity: int, width: int, device: torch.device) -> None:
        self.fixed, self.capacity = fixed, capacity
        self.rows = torch.empty(fixed + capacity, width, dtype=torch.float32, device=device)
        self.end = fixed
        """The number that the next row will have."""

    def holds(self, start: int, stop: int) -> bool:
        """Whether any of these rows has not been overwritten yet."""
        return start < self.fixed or stop > self.end - self.capacity

    def read(self, start: int, stop: int) -> Tensor:
        return self.rows[self._places(start, stop)]

    def write(self, start: int, rows: Tensor) -> None:
        self.rows[self._places(start, start + len(rows))] = rows.to(self.rows.device)

    def _places(self, start: int, stop: int) -> Tensor | slice:
        if stop <= len(self.rows):
            return slice(start, stop)
        numbers = torch.arange(start, stop, device=self.rows.device)
        return numbers.where(
            numbers < self.fixed, self.fixed + (numbers - self.fixed) % self.capacity
        )
