"""What `standard_errors` returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from jaxhmm import printing

MOST_LINES = 200


class Estimate(NamedTuple):
    """One natural parameter. Each field has its shape; a list of edges has an entry for each."""

    value: np.ndarray
    error: np.ndarray
    """NaN, as are `lower` and `upper`, unless the status is "estimated"."""
    lower: np.ndarray
    upper: np.ndarray
    status: np.ndarray
    """"estimated", "fixed", "boundary" or "not identified"."""


@dataclass(frozen=True, eq=False, repr=False)
class StandardErrors(Mapping[str, Estimate]):
    """An `Estimate` for each parameter, by the name that `frozen=` takes. It prints as a table."""

    level: float
    _estimates: dict[str, Estimate]
    _labels: dict[str, list[Sequence]]

    def __getitem__(self, name: str) -> Estimate:
        if name not in self._estimates:
            raise KeyError(f"There is no parameter {name!r}; there are {list(self)}.")
        return self._estimates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._estimates)

    def __len__(self) -> int:
        return len(self._estimates)

    def __repr__(self) -> str:
        tails = (f"{100 * x:g}%" for x in ((1 - self.level) / 2, (1 + self.level) / 2))
        rows = list(islice(self._rows(), MOST_LINES + 1))
        if len(rows) > MOST_LINES:
            rows[-1] = ["..."] + [""] * 4
        return printing.table([["", "estimate", "std. error", *tails], *rows])

    def _rows(self) -> Iterator[list[str]]:
        for name, (*numbers, status) in self.items():
            # Fixed zeros are structure, and may be most of a large model.
            for place in map(tuple, np.argwhere((status != "fixed") | (numbers[0] != 0))):
                each = zip(self._labels[name], place, strict=True)
                index = ", ".join(printing.label(axis[i]) for axis, i in each)
                cells = [printing.number(x[place]) for x in numbers]
                if status[place] != "estimated":
                    cells[1:] = str(status[place]), "", ""
                yield [f"{name}[{index}]" if place else name, *cells]
