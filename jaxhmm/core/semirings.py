"""The arithmetic that a recursion runs in.

States are the first axis of a message; any further axes are lanes, solved side by side.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, final

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.core.summation import pairwise


def with_lanes(x: Array, ndim: int) -> Array:
    """Append unit axes to `x` until it has `ndim`."""
    return jnp.expand_dims(x, range(x.ndim, ndim))


def _unless_impossible(log_weight: Array) -> Array:
    """Make a log-weight safe to subtract: -inf minus -inf would be NaN."""
    return jnp.where(log_weight == -jnp.inf, 0, log_weight)


@dataclass(frozen=True)
class Semiring(ABC):
    """How weights combine along a path (`times`) and across paths (`add`, `sum`)."""

    block: int = 0
    """Sums of up to this many terms are spelled out, since XLA vectorises elementwise
    operations far better than short reductions. At 0 every sum is a reduction."""

    zero: ClassVar[float]
    underflows: ClassVar[bool] = False

    @abstractmethod
    def from_log(self, log_weight: Array) -> Array: ...

    @abstractmethod
    def to_log(self, weight: Array) -> Array: ...

    @abstractmethod
    def to_linear(self, weight: Array) -> Array: ...

    @abstractmethod
    def times(self, a: Array, b: Array) -> Array: ...

    @abstractmethod
    def divide(self, weight: Array, total: Array) -> Array: ...

    @abstractmethod
    def add(self, terms: Sequence[Array]) -> Array: ...

    @abstractmethod
    def _reduce(self, weight: Array, axis: int) -> Array: ...

    def sum(self, weight: Array, axis: int = 0) -> Array:
        """Add up along `axis`, which is kept with size 1."""
        if weight.shape[axis] <= min(self.block, 16):
            return self.add(jnp.split(weight, weight.shape[axis], axis))
        return self._reduce(weight, axis)

    def offset(self, log_emission: Array, axis: int) -> Array:
        """What to take off log emissions, whose states lie along `axis`, to bring them near 0.

        An outlier's huge log-density would otherwise round away whatever is added to it.
        """
        peak = MaxPlus(self.block).sum(lax.stop_gradient(log_emission), axis)
        return _unless_impossible(peak)

    def contract(self, matrix: Array, message: Array) -> Array:
        """The vector-matrix product: for each column j, the sum of message[i] * matrix[i, j]."""
        matrix = with_lanes(matrix, message.ndim + 1)
        if not self.block:
            return self.sum(self.times(matrix, message[:, None]))[0]

        def sources(start: int | Array, count: int) -> Array:
            rows, weights = (lax.dynamic_slice_in_dim(x, start, count) for x in (matrix, message))
            return self.add([self.times(rows[i], weights[i : i + 1]) for i in range(count)])

        blocks, rest = divmod(len(matrix) - 1, self.block)
        if not blocks:
            return sources(0, len(matrix))
        return lax.fori_loop(
            0,
            blocks,
            lambda i, total: self.add([total, sources(rest + 1 + i * self.block, self.block)]),
            sources(0, rest + 1),
        )


class _Logarithmic(Semiring):
    zero = -jnp.inf

    def from_log(self, log_weight: Array) -> Array:
        return log_weight

    def to_log(self, weight: Array) -> Array:
        return weight

    def to_linear(self, weight: Array) -> Array:
        return jnp.exp(weight)

    def times(self, a: Array, b: Array) -> Array:
        return a + b

    def divide(self, weight: Array, total: Array) -> Array:
        return weight - _unless_impossible(total)


@final
class MaxPlus(_Logarithmic):
    """The weight of the best path, as a logarithm."""

    def add(self, terms: Sequence[Array]) -> Array:
        return pairwise(jnp.maximum, terms)

    def _reduce(self, weight: Array, axis: int) -> Array:
        size = weight.shape[axis]
        if not self.block or size <= 64 or axis in (-1, weight.ndim - 1):
            return weight.max(axis, keepdims=True)
        run = -(-size // 16)  # the last slice may overlap, which changes no maximum
        starts = (min(start, size - run) for start in range(0, size, run))
        slices = [lax.slice_in_dim(weight, start, start + run, axis=axis) for start in starts]
        return self.sum(self.add(slices), axis)


@final
class TopPaths(_Logarithmic):
    """The weights of the few best paths, in descending order along the last axis."""

    def divide(self, weight: Array, total: Array) -> Array:
        return super().divide(weight, total[..., :1])

    def add(self, terms: Sequence[Array]) -> Array:
        return lax.top_k(jnp.concatenate(terms, -1), terms[0].shape[-1])[0]

    def _reduce(self, weight: Array, axis: int) -> Array:
        merged = jnp.moveaxis(weight, axis, -2)
        merged = merged.reshape(*merged.shape[:-2], -1)
        return jnp.expand_dims(lax.top_k(merged, weight.shape[-1])[0], axis)


@final
class LogSumExp(_Logarithmic):
    """The weight of all paths, as a logarithm. Its derivatives stay finite at -inf."""

    def add(self, terms: Sequence[Array]) -> Array:
        peak = _unless_impossible(lax.stop_gradient(pairwise(jnp.maximum, terms)))
        return peak + self._log(pairwise(jnp.add, [jnp.exp(term - peak) for term in terms]))

    def _reduce(self, weight: Array, axis: int) -> Array:
        peak = _unless_impossible(lax.stop_gradient(weight).max(axis, keepdims=True))
        return peak + self._log(jnp.exp(weight - peak).sum(axis, keepdims=True))

    @staticmethod
    def _log(x: Array) -> Array:
        return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


@final
@dataclass(frozen=True)
class SumProduct(Semiring):
    """The weight of all paths, as a plain number.

    A step is a matrix product rather than K² exponentials. It can underflow, so its results
    count only where `underflow.py` proves that nothing which matters was lost.
    """

    well_connected: bool | None = None
    """Which of the two proofs the chain needs, if that is known before compiling."""

    zero = 0.0
    underflows = True

    def from_log(self, log_weight: Array) -> Array:
        return jnp.exp(log_weight)

    def to_log(self, weight: Array) -> Array:
        return jnp.log(weight)

    def to_linear(self, weight: Array) -> Array:
        return weight

    def times(self, a: Array, b: Array) -> Array:
        return a * b

    def divide(self, weight: Array, total: Array) -> Array:
        return weight * (1 / total)

    def add(self, terms: Sequence[Array]) -> Array:
        return pairwise(jnp.add, terms)

    def _reduce(self, weight: Array, axis: int) -> Array:
        return weight.sum(axis, keepdims=True)

    def contract(self, matrix: Array, message: Array) -> Array:
        if len(matrix) <= min(self.block, 8):
            return super().contract(matrix, message)
        left, right = (message, matrix) if message.ndim == 1 else (matrix.T, message)
        return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)
