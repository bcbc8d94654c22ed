"""Observations drawn from a finite alphabet."""

import reprlib
from collections.abc import Hashable, Iterable
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxhmm.core import checks
from jaxhmm.data import parameters
from jaxhmm.data.alphabet import Alphabet
from jaxhmm.data.values import is_missing
from jaxhmm.emissions.base import Emission
from jaxhmm.module import static


@final
class Categorical(Emission):
    """Each state emits one of Q symbols.

    Args:
        probs: `[K, Q]`; each row sums to 1.
        symbols: Q labels, such as `"ACGT"`, a list of words or `range(1, 7)`; by default 0 to Q-1.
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
        table = parameters.probabilities("probs", probs)
        if table.ndim != 2 or not table.size:
            raise ValueError(f"probs has shape {table.shape}, but must be [states, symbols].")
        size = table.shape[1]
        labels = range(size) if symbols is None else symbols
        alphabet = Alphabet(parameters.distinct("symbols", labels, size, "columns in probs"))
        missing = missing.decode("ascii") if isinstance(missing, bytes) else missing
        one_token = isinstance(missing, str) and not alphabet.of_characters
        markers: tuple = (
            tuple(missing) if isinstance(missing, Iterable) and not one_token else (missing,)
        )
        self._assign(
            logits=parameters.leaf("probs", parameters.log_rows("probs", table)),
            alphabet=Alphabet(alphabet.symbols, tuple(m for m in markers if not is_missing(m))),
        )

    @property
    def probs(self) -> Array:
        return jnp.exp(parameters.log_softmax(self.logits))

    @property
    def symbols(self) -> tuple[Hashable, ...]:
        return self.alphabet.symbols

    @property
    def num_states(self) -> int:
        return self.logits.shape[-2]

    @property
    def reads_text(self) -> bool:
        return self.alphabet.of_characters

    def invalid(self, x: np.ndarray) -> np.ndarray:
        return x == self.alphabet.unknown_code

    @property
    def requirement(self) -> str:
        symbols = reprlib.repr(self.symbols)
        return f"it is none of the symbols {symbols}. List it in `missing=` to ignore it."

    def encode(self, data: Any) -> Any:
        return self.alphabet.encode(data)

    def log_density(self, x: Array) -> Array:
        log_probs = parameters.log_softmax(self.logits).T
        missing = jnp.zeros_like(log_probs[:1])
        table = jnp.concatenate([log_probs, missing, missing + jnp.nan])
        return table.at[x.astype(jnp.int32)].get(mode="clip", wrap_negative_indices=False)

    def sample(self, key: Array, states: Array) -> Array:
        """Draw the symbols themselves if they are numbers, and otherwise their indices."""
        probs, numbers = self.probs, self.alphabet.numbers
        narrowed = numbers.astype(jax.dtypes.canonicalize_dtype(numbers.dtype))
        if numbers.dtype.kind != "f":
            checks.reject(
                "symbols", numbers, narrowed != numbers, f"to draw it, {checks.X64_ADVICE}."
            )
        # Rounding in the running sum must not open a gap for a symbol of probability zero.
        edges = jax.lax.cummax(jnp.where(probs > 0, probs.cumsum(-1), 0), 1)
        draws = jax.random.uniform(key, states.shape, probs.dtype)
        picks = jax.vmap(lambda row: jnp.searchsorted(row, draws * row[-1], "right"))(edges)
        return jnp.asarray(narrowed)[jnp.take_along_axis(picks, states[None], 0)[0]]
