"""Observations drawn from a finite alphabet."""

import reprlib
from collections.abc import Hashable, Iterable
from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxhmm.data import parameters
from jaxhmm.data.alphabet import Alphabet, drawable, find_symbols, markers
from jaxhmm.data.sequences import as_text
from jaxhmm.emissions.base import Emission, Frequencies, Observed, Role
from jaxhmm.module import static

UNSEEN = "<unseen>"
"""As the last of a `Categorical`'s symbols, it stands for every token that is not listed."""


@final
class Categorical(Emission):
    """Each state emits one of Q symbols.

    Args:
        probs: `[K, Q]`; each row sums to 1.
        symbols: Q labels, such as `"ACGT"`, a list of words or `range(1, 7)`; by default 0 to Q-1.
            If the last is `UNSEEN`, it stands for every other token.
        missing: labels that mark a missing observation, such as `"N"`, besides None and NaN.
    """

    logits: Array
    alphabet: Alphabet = static()

    def __init__(
        self,
        probs: ArrayLike,
        *,
        symbols: Iterable[Hashable] | None = None,
        missing: Iterable[Hashable] | Hashable = (),
    ) -> None:
        logits = parameters.table("probs", probs, "symbols")
        size = logits.shape[1]
        labels = range(size) if symbols is None else symbols
        labels = parameters.distinct("symbols", labels, size, "columns in probs")
        symbols = labels[:-1] if labels[-1] == UNSEEN else labels
        self._assign(
            logits=logits,
            alphabet=Alphabet(symbols, markers(missing, Alphabet(symbols).of_characters)),
        )

    @property
    def probs(self) -> Array:
        return jnp.exp(parameters.log_softmax(self.logits))

    @property
    def symbols(self) -> tuple[Hashable, ...]:
        return self.alphabet.symbols + (UNSEEN,) * self.takes_unseen

    @property
    def missing(self) -> tuple[Hashable, ...]:
        return self.alphabet.missing

    @property
    def takes_unseen(self) -> bool:
        return self.logits.shape[-1] > len(self.alphabet.symbols)

    @property
    def num_states(self) -> int:
        return self.logits.shape[-2]

    @property
    def reads_text(self) -> bool:
        return self.alphabet.of_characters

    def invalid(self, x: np.ndarray) -> np.ndarray:
        return (x == self.alphabet.unknown_code) & (not self.takes_unseen)

    @property
    def requirement(self) -> str:
        symbols = reprlib.repr(self.symbols)
        return f"it is none of the symbols {symbols}. List it in `missing=` to ignore it."

    def encode(self, data: Any) -> Any:
        return self.alphabet.encode(data)

    def is_missing(self, x: Any) -> Any:
        return x == self.alphabet.missing_code

    def log_density(self, x: Array) -> Array:
        log_probs = parameters.log_softmax(self.logits).T
        missing = jnp.zeros_like(log_probs[:1])
        unknown = log_probs[-1:] if self.takes_unseen else missing + jnp.nan
        table = jnp.concatenate([log_probs[: self.alphabet.missing_code], missing, unknown])
        return table.at[x.astype(jnp.int32)].get(mode="clip", wrap_negative_indices=False)

    def sample(self, key: Array, states: Array, *inputs: Array) -> Array:
        """Draw the symbols themselves if they are numbers, and otherwise their indices.

        `UNSEEN` comes back as a number past all the others.
        """
        probs, numbers = self.probs, self.alphabet.numbers
        numbers = np.concatenate([numbers, [numbers.max() + 1]]) if self.takes_unseen else numbers
        # Rounding in the running sum must not open a gap for a symbol of probability zero.
        edges = jax.lax.cummax(jnp.where(probs > 0, probs.cumsum(-1), 0), 1)
        draws = jax.random.uniform(key, states.shape, probs.dtype)
        picks = jax.vmap(lambda row: jnp.searchsorted(row, draws * row[-1], "right"))(edges)
        return drawable(numbers)[jnp.take_along_axis(picks, states[None], 0)[0]]

    def roles(self) -> list[Role]:
        return [Role("probs", "distribution", unit=lambda: 1.0)]

    @property
    def sort_key(self) -> np.ndarray:
        return np.asarray(self.probs) @ np.arange(len(self.symbols))

    def statistics(self, x: Array, weights: Array) -> Frequencies:
        size, codes = len(self.symbols), x.astype(jnp.int32)
        # The missing code has no column, and the unknown code takes the one after the symbols'.
        columns = jnp.where(codes == self.alphabet.missing_code, size, codes)
        columns = jnp.where(codes == self.alphabet.unknown_code, codes - 1, columns)
        counts = jnp.zeros((size, self.num_states), weights.dtype)
        return Frequencies(counts.at[columns].add(weights, mode="drop").T)

    def maximised(self, statistics: Frequencies, free: Self) -> Self:
        return self._with(logits=parameters.log_shares(statistics.counts, free.logits, self.logits))

    @classmethod
    def for_data(
        cls,
        observed: Observed,
        num_states: int,
        *,
        symbols: Iterable[Hashable] | None = None,
        missing: Iterable[Hashable] | Hashable = (),
        fold_case: bool | None = None,
    ) -> Self:
        """The symbols are by default those in the data, sorted.

        `fold_case` says whether "a" and "A" are one symbol. Words keep their case by default;
        characters that occur in both cases need this answer, or `symbols`.
        """
        if symbols is None:
            if observed.doubt:
                raise ValueError(observed.doubt)
            symbols = find_symbols(observed.values, missing, fold_case)
        labels = tuple(as_text(symbols, "symbols"))
        labels += (UNSEEN,) * (observed.expects_unseen and UNSEEN not in labels)
        if not labels:
            raise ValueError("The data holds no symbols.")
        even = np.full((num_states, len(labels)), 1 / len(labels))
        return cls(even, symbols=labels, missing=missing)
