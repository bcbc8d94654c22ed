"""Normally distributed numbers and vectors."""

import math
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxhmm.core import checks
from jaxhmm.core.problem import is_traced
from jaxhmm.data import parameters
from jaxhmm.emissions.base import Emission
from jaxhmm.module import static

_LOG_SQRT_TAU = math.log(math.tau) / 2


@final
class Gaussian(Emission):
    """Each state emits from a normal distribution. Missing entries of a vector are marginalised.

    Args:
        means: `[K]` for numbers, `[K, D]` for vectors.
        covariances: variances `[K]` (numbers, or spherical), `[K, D]` (diagonal) or `[K, D, D]`.
        tied: whether all states share one covariance, given without the K axis.
    """

    means: Array
    log_scale: Array  # log standard deviations, or a Cholesky factor with the log of its diagonal
    tied: bool = static()

    def __init__(self, means: ArrayLike, covariances: ArrayLike, *, tied: bool = False) -> None:
        centres = parameters.read("means", means)
        spread = parameters.read("covariances", covariances)
        if centres.ndim not in (1, 2) or not centres.size:
            raise ValueError(f"means has shape {centres.shape}, but must be [K] or [K, D].")
        states = () if tied else centres.shape[:1]
        shapes = [states + centres.shape[1:] * rank for rank in range(2 * centres.ndim - 1)]
        if spread.shape not in shapes:
            raise ValueError(
                f"covariances has shape {spread.shape}, but for these means and tied={tied} "
                f"it must have shape {' or '.join(map(str, shapes))}."
            )
        if shapes.index(spread.shape) == 2:
            log_scale, variances = _log_cholesky(spread), spread.diagonal(0, -2, -1)
        else:
            advice = "a variance must be positive."
            variances = parameters.require("covariances", spread, spread > 0, advice)
            log_scale = parameters.namespace(variances).log(variances) / 2
        _check_resolution(centres, variances[None] if tied else variances)
        self._assign(
            means=parameters.leaf("means", centres),
            log_scale=parameters.leaf("covariances", log_scale),
            tied=bool(tied),
        )

    @property
    def covariances(self) -> Array:
        """In the shape that they were given in."""
        if not self._is_full:
            return jnp.exp(2 * self.log_scale)
        factor = _cholesky(self.log_scale)
        return jnp.matmul(factor, factor.mT, precision="highest")

    @property
    def num_states(self) -> int:
        return len(self.means)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.means.shape[1:]

    @property
    def _is_full(self) -> bool:
        return self.log_scale.ndim + self.tied == 3

    def _per_state(self) -> tuple[Array, Array]:
        """Means `[K, D]`, and log scales `[K, D]` or `[K, D, D]`."""
        means = self.means.reshape(self.num_states, -1)
        log_scale = self.log_scale[None] if self.tied else self.log_scale
        if self._is_full:
            return means, jnp.broadcast_to(log_scale, (*means.shape, means.shape[1]))
        return means, jnp.broadcast_to(log_scale.reshape(len(log_scale), -1), means.shape)

    def log_density(self, x: Array) -> Array:
        means, log_scale = self._per_state()
        x = x if self.event_shape else x[..., None]
        seen = ~jnp.isnan(x)
        batch = tuple(range(x.ndim - 1))
        centred = jnp.where(seen[..., None, :], x[..., None, :] - jnp.expand_dims(means, batch), 0)
        if self._is_full:
            density = _full_log_density(centred, seen, log_scale)
        else:
            log_scale = jnp.expand_dims(log_scale, batch)
            terms = (centred * jnp.exp(-log_scale)) ** 2 / 2 + log_scale + _LOG_SQRT_TAU
            density = -jnp.where(seen[..., None, :], terms, 0).sum(-1)
        return jnp.where(jnp.isinf(x).any(-1, keepdims=True), jnp.nan, density)

    def sample(self, key: Array, states: Array) -> Array:
        means, log_scale = self._per_state()
        noise = jax.random.normal(key, (*states.shape, means.shape[1]), means.dtype)
        if self._is_full:
            scaled = jnp.einsum("kij,...j->...ki", _cholesky(log_scale), noise, precision="highest")
            noise = jnp.take_along_axis(scaled, states[..., None, None], -2)[..., 0, :]
        else:
            noise = noise * jnp.exp(log_scale)[states]
        return (means[states] + noise).reshape(states.shape + self.event_shape)


def _check_resolution(means: Any, variances: Any) -> None:
    """Refuse means so far from zero that rounding the data would blur the states."""
    if not is_traced((means, variances)):
        dtype = checks.default_float()
        spread = np.sqrt(variances).reshape(len(variances), *(-1,) * (means.ndim - 1))
        advice = (
            f"{dtype} cannot resolve its spread there. Centre the data, or {checks.X64_ADVICE}."
        )
        checks.reject("means", means, abs(means) * np.finfo(dtype).eps > spread / 4, advice)


def _log_cholesky(covariances: Any) -> Any:
    xp = parameters.namespace(covariances)
    sizes = xp.sqrt(abs(covariances.diagonal(0, -2, -1)))
    symmetric = abs(covariances - covariances.mT) <= 1e-4 * sizes[..., None] * sizes[..., None, :]
    covariances = parameters.require("covariances", covariances, symmetric, "it must be symmetric.")
    if xp is np:
        scale = np.where(sizes > 0, sizes, 1)
        least = np.linalg.eigvalsh(covariances / scale[..., None] / scale[..., None, :]).min(-1)
        checks.reject("covariances", covariances, least <= 1e-14, "it must be positive definite.")
    factor = xp.linalg.cholesky(covariances)
    diagonal = xp.broadcast_to(xp.eye(factor.shape[-1], dtype=bool), factor.shape)
    return xp.where(diagonal, xp.log(xp.where(diagonal, factor, 1)), factor)


def _cholesky(log_scale: Array) -> Array:
    diagonal = jnp.broadcast_to(jnp.eye(log_scale.shape[-1], dtype=bool), log_scale.shape)
    return jnp.where(diagonal, jnp.exp(jnp.where(diagonal, log_scale, 0)), jnp.tril(log_scale))


def _full_log_density(centred: Array, seen: Array, log_scale: Array) -> Array:
    """For `centred` `[..., K, D]`, which is 0 wherever `seen` `[..., D]` is false."""
    factor, size = _cholesky(log_scale), seen.shape[-1]
    identity = jnp.broadcast_to(jnp.eye(size, dtype=factor.dtype), factor.shape)

    def whole_vectors() -> Array:
        whiten = lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
        scores = jnp.einsum("kij,...kj->...ki", whiten, centred, precision="highest")
        constant = log_scale.diagonal(0, -2, -1).sum(-1) + size * _LOG_SQRT_TAU
        density = -(scores**2).sum(-1) / 2 - jnp.broadcast_to(constant, scores.shape[:-1])
        return jnp.where(seen.any(-1, keepdims=True), density, 0)

    @jax.checkpoint
    def marginal(centred: Array, seen: Array) -> Array:
        # Making the missing entries independent standard normals keeps every shape fixed.
        covariances = jnp.matmul(factor, factor.mT, precision="highest")
        own = jnp.linalg.cholesky(
            jnp.where(seen[None, :, None] & seen[None, None], covariances, identity)
        )
        scores = lax.linalg.triangular_solve(own, centred[..., None], left_side=True, lower=True)
        terms = scores[..., 0] ** 2 / 2 + jnp.log(own.diagonal(0, -2, -1)) + _LOG_SQRT_TAU
        return -jnp.where(seen[None], terms, 0).sum(-1)

    def partial_vectors() -> Array:
        if seen.ndim == 1:
            return marginal(centred, seen)
        # Each observation needs factors of its own, so take a few steps at a time.
        per_step = marginal
        for _ in seen.shape[:-2]:
            per_step = jax.vmap(per_step)
        steps = jnp.moveaxis(centred, -3, 0), jnp.moveaxis(seen, -2, 0)
        return jnp.moveaxis(lax.map(lambda step: per_step(*step), steps, batch_size=16), 0, -2)

    return lax.cond((seen.any(-1) & ~seen.all(-1)).any(), partial_vectors, whole_vectors)
