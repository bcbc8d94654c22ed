"""Many sequences packed into one flat array of codes.

Over Q symbols, codes 0 to Q-1 are the symbols, Q is any other token, and Q+1 is a separator. At
least one separator comes before each sequence. It scores 0, and no context reaches back past it.
"""

from typing import NamedTuple

import numpy as np

BLOCK = 8  # sequences end at multiples of this, so that a block's scores can be added up blindly


class Packed(NamedTuple):
    """Sequence i is `codes[starts[i] : starts[i] + lengths[i]]`."""

    codes: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    separator: int

    @classmethod
    def of(cls, codes: np.ndarray, lengths: np.ndarray, separator: int) -> "Packed":
        """From the sequences' codes, end to end."""
        runs = np.empty(2 * len(lengths), int)  # of separators and of tokens, in turn
        runs[::2], runs[1::2] = BLOCK - lengths % BLOCK, lengths
        of_tokens = np.zeros(len(runs), bool)
        of_tokens[1::2] = True
        is_token = of_tokens.repeat(runs)
        spaced = np.full(len(is_token), separator, np.int32)
        spaced[is_token] = codes
        return cls(spaced, runs.cumsum()[::2], lengths, separator)

    def padded(self, before: int, multiple: int) -> np.ndarray:
        """With separators around it: `before` of them, and enough after to fill a `multiple`."""
        size = max(-(-len(self.codes) // multiple), 1) * multiple
        codes = np.full(before + size, self.separator, np.int32)
        codes[before : before + len(self.codes)] = self.codes
        return codes
