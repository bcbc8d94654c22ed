"""Normal noise about each state's mean: spherical, diagonal or full, and perhaps tied."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm.core import checks
from jaxhmm.core.semirings import with_lanes
from jaxhmm.data import parameters
from jaxhmm.emissions import lanes, least_squares, tails
from jaxhmm.emissions.base import Observed, Role
from jaxhmm.emissions.least_squares import has_data, matmul
from jaxhmm.emissions.special import LOG_SQRT_TAU
from jaxhmm.module import Module

Form = Literal["full", "diagonal", "spherical"]


class Moments(NamedTuple):
    """Weighted sums of residuals z and features f, where a Gaussian's only feature is 1.

    Residuals are about the current means and in units of the current noise, so nothing cancels.
    """

    gram: Array  # [K, F, F]: f fᵀ
    cross: Array  # [K, D, F]: z fᵀ
    scatter: Array  # [K, D, D]: z zᵀ, or only its diagonal


def read(covariances: Any, means: tuple[int, ...], tied: bool) -> tuple[Any, Any]:
    """The leaf for covariances that go with means of a given shape; and the variances."""
    spread = parameters.read("covariances", covariances)
    states = () if tied else means[:1]
    shapes = [states + means[1:] * rank for rank in range(2 * len(means) - 1)]
    if spread.shape not in shapes:
        raise ValueError(
            f"covariances has shape {spread.shape}, but for these means and tied={tied} "
            f"it must have shape {' or '.join(map(str, shapes))}."
        )
    if shapes.index(spread.shape) == 2:
        return _log_cholesky(spread), spread.diagonal(0, -2, -1)
    spread = parameters.require("covariances", spread, spread > 0, "a variance must be positive.")
    return parameters.namespace(spread).log(spread) / 2, spread


def alike(
    observed: Observed, num_states: int, form: Form, tied: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Means, and covariances in one of the forms, that give every state the data's own."""
    mean, variances = observed.moments()
    if form not in ("full", "diagonal", "spherical"):
        raise ValueError(f'covariance is {form!r}; choose "full", "diagonal" or "spherical".')
    if variances.ndim and form != "diagonal":
        variances = np.diag(variances) if form == "full" else variances.mean()
    return np.stack([mean] * num_states), variances if tied else np.stack([variances] * num_states)


class Noise(NamedTuple):
    """It takes observations as `[D, ...]`, NaN where missing, and means as `[K, D, ...]`."""

    log_scale: Array  # log standard deviations, or a Cholesky factor with the log of its diagonal
    tied: bool
    shape: tuple[int, int]  # K, D
    gaps: bool  # whether a vector may be missing in part

    @property
    def is_full(self) -> bool:
        return self.log_scale.ndim + self.tied == 3

    @property
    def covariances(self) -> Array:
        if not self.is_full:
            return jnp.exp(2 * self.log_scale)
        factor = _cholesky(self.log_scale)
        return matmul(factor, factor.mT)

    @property
    def deviations(self) -> Array:
        """`[K, D]`: each column's standard deviation."""
        if self.is_full:
            return jnp.linalg.norm(_cholesky(self._per_state), axis=-1)
        return jnp.exp(self._per_state)

    @property
    def role(self) -> Role:
        if not self.is_full:
            return Role("covariances", shared=self.tied)

        def unit() -> Array:
            units = jnp.where(_diagonal(self._per_state), 1, self.deviations[..., None])
            return units[0] if self.tied else units

        return Role("covariances", "triangle", unit, self.tied)

    @property
    def _per_state(self) -> Array:
        """`[K, D]` or `[K, D, D]`."""
        log_scale = self.log_scale[None] if self.tied else self.log_scale
        if self.is_full:
            return jnp.broadcast_to(log_scale, (*self.shape, self.shape[1]))
        return jnp.broadcast_to(log_scale.reshape(len(log_scale), -1), self.shape)

    def _scores(self, x: Array, means: Array) -> list[Array]:
        """Residuals in units of the noise, for each group of columns. A full form needs no gaps."""
        groups = lanes.groups(len(x))
        residuals = [_residuals(x[group], means[:, group]) for group in groups]
        if not self.is_full:
            precisions = with_lanes(jnp.exp(-self._per_state), means.ndim)
            return [
                own * precisions[:, group] for group, own in zip(groups, residuals, strict=True)
            ]
        whiten = _inverse(_cholesky(self._per_state))
        return [lanes.apply(whiten[:, group], residuals[: d + 1]) for d, group in enumerate(groups)]

    def log_density(self, x: Array, means: Array) -> Array:
        """`[K, ...]`; NaN where `x` is infinite."""
        logs = self._per_state.diagonal(0, -2, -1) if self.is_full else self._per_state
        constants = with_lanes(logs + LOG_SQRT_TAU, means.ndim)

        def by_columns() -> Array:
            each = zip(lanes.groups(len(x)), self._scores(x, means), strict=True)
            terms = [(x[None, g], z * z / 2 + constants[:, g]) for g, z in each]
            terms = [(y, jnp.where(jnp.isinf(y), jnp.nan, term)) for y, term in terms]
            return -lanes.sum_columns([jnp.where(jnp.isnan(y), 0, term) for y, term in terms])

        if not self.is_full:
            return by_columns()
        factor = _cholesky(self._per_state)

        @jax.checkpoint
        def marginal(residual: Array, x: Array) -> Array:
            own = _marginal_factor(factor, ~jnp.isnan(x))
            scores = _solve(own, residual[..., None])[..., 0]
            terms = scores**2 / 2 + jnp.log(own.diagonal(0, -2, -1)) + LOG_SQRT_TAU
            density = -jnp.where(jnp.isnan(x)[None], 0, terms).sum(-1)
            return jnp.where(jnp.isinf(x).any(), jnp.nan, density)

        def with_gaps() -> Array:
            if x.ndim == 1:
                return marginal(_residuals(x, means), x)
            # Each observation needs factors of its own, so take a few steps at a time.
            per_step = marginal
            for _ in x.shape[2:]:
                per_step = jax.vmap(per_step, -1, -1)
            steps = jnp.moveaxis(_residuals(x, means), -1, 0), jnp.moveaxis(x, -1, 0)
            size = None if jax.export.is_symbolic_dim(x.shape[-1]) else 16
            return jnp.moveaxis(lax.map(lambda at: per_step(*at), steps, batch_size=size), 0, -1)

        return lax.cond(_has_gaps(x), with_gaps, by_columns) if self.gaps else by_columns()

    def log_tails(self, x: Array, means: Array) -> tails.Tails:
        return tails.normal((x[None] - means) / with_lanes(self.deviations, means.ndim))

    def with_variances(self, means: Array) -> tuple[Array, Array]:
        return means, with_lanes(self.deviations**2, means.ndim)

    def draw(self, key: Array, states: Array) -> Array:
        """`[..., D]`."""
        noise = jax.random.normal(key, (*states.shape, self.shape[1]), self.log_scale.dtype)
        if not self.is_full:
            return noise * jnp.exp(self._per_state)[states]
        factor = _cholesky(self._per_state)
        scaled = jnp.einsum("kij,...j->...ki", factor, noise, precision="highest")
        return jnp.take_along_axis(scaled, states[..., None, None], -2)[..., 0, :]

    def moments(self, x: Array, means: Array, weights: Array, features: Array | None) -> Moments:
        """For `weights` `[K, N]` and `features` `[K, F, N]`, or None for the constant alone.

        A missing entry counts as expected, given the rest.
        """
        seen = ~jnp.isnan(x)
        weights = jnp.where(lanes.any_column(seen)[None], weights, 0)[:, None]

        def summed(scores: Array, hidden: Any) -> Moments:
            if features is None:
                weighted, gram = weights, lanes.total(weights)[..., None]
            else:
                weighted = weights * features
                gram = lanes.outer_sum(weighted, features)
            square = lanes.outer_sum if self.is_full else lanes.inner_sum
            cross = lanes.outer_sum(scores, weighted)
            return Moments(gram, cross, square(weights * scores, scores) + hidden)

        def by_columns() -> Moments:
            scores = jnp.concatenate(self._scores(x, means), 1)
            hidden = 0 if self.is_full else lanes.inner_sum(weights, 1.0 * ~seen[None])
            return summed(scores, hidden)

        if not self.is_full:
            return by_columns()
        factor = _cholesky(self._per_state)

        def expect(uncertainty: Array, step: tuple) -> tuple[Array, Array]:
            residual, seen, weight = step
            own = _marginal_factor(factor, seen)
            revealed = _solve(own, jnp.where(seen[None, :, None], factor, 0))
            hidden = _diagonal(factor) - matmul(revealed.mT, revealed)
            scores = matmul(revealed.mT, _solve(own, residual[..., None]))[..., 0]
            return uncertainty + weight[..., None] * hidden, scores

        def with_gaps() -> Moments:
            steps = tuple(map(lanes.to_lanes, (_residuals(x, means), seen, weights)))
            uncertainty, scores = lax.scan(expect, jnp.zeros_like(factor), steps)
            return summed(lanes.from_lanes(scores), uncertainty)

        return lax.cond(_has_gaps(x), with_gaps, by_columns) if self.gaps else by_columns()

    def slopes(self, moments: Moments) -> tuple[Array, Array]:
        """The log-densities' gradient in the coefficients `[K, D, F]` and in `log_scale`."""
        gram, cross, scatter = moments
        if self.is_full:
            factor, pull_back = jax.vjp(
                lambda x: _cholesky(self._replace(log_scale=x)._per_state), self.log_scale
            )
            whiten = _inverse(factor).mT
            surplus = scatter - gram[:, :1, :1] * _diagonal(scatter)
            return matmul(whiten, cross), pull_back(matmul(whiten, surplus))[0]
        logs, pull_back = jax.vjp(lambda x: self._replace(log_scale=x)._per_state, self.log_scale)
        return cross * jnp.exp(-logs)[..., None], pull_back(scatter - gram[:, 0, :1])[0]

    def regress(self, moments: Moments, coefficients: Array, free: Array) -> tuple[Array, Array]:
        """The M-step: new coefficients `[K, D, F]` for the features, and the new `log_scale`."""
        gram, cross, scatter = moments
        if self.is_full:
            factor = _cholesky(self._per_state)
            whiten = _inverse(factor)
            step = _correlated_step(moments, factor, whiten, free)
        else:
            scale = jnp.exp(self._per_state)[..., None]
            step = least_squares.solve(gram, scale * cross, free)
        moved = coefficients + step
        step = moved - coefficients  # the scatter must be about the means as they are stored
        step = matmul(whiten, step) if self.is_full else step / scale
        change = matmul(step, gram) / 2 - cross
        if self.is_full:
            scatter = scatter + matmul(step, change.mT) + matmul(change, step.mT)
        else:
            scatter = scatter + 2 * (step * change).sum(-1)
        return moved, self._rescaled(scatter, gram[:, 0, 0])

    def _rescaled(self, scatter: Array, counts: Array) -> Array:
        if self.tied:
            scatter, counts = scatter.sum(0), counts.sum()
        if scatter.ndim > self.log_scale.ndim:  # spherical
            scatter = scatter.mean(-1)
        counts = jnp.expand_dims(counts, range(counts.ndim, scatter.ndim))
        ratio, number = scatter / jnp.where(has_data(counts), counts, 1), jnp.finfo(scatter.dtype)
        # A pull towards the current noise, the size of rounding, keeps the ratio positive definite.
        pull = 8 * self.shape[1] * number.eps
        if self.is_full:
            diagonal = _diagonal(ratio)
            ratio += jnp.where(diagonal, pull * jnp.maximum(ratio, 1), 0)
            factor = matmul(_cholesky(self.log_scale), jnp.linalg.cholesky(ratio / (1 + pull)))
            log_scale = _log_diagonal(factor)
        else:
            log_scale = self.log_scale + jnp.log(jnp.maximum(ratio, pull)) / 2
        log_scale = jnp.where(has_data(counts) & jnp.isfinite(log_scale), log_scale, self.log_scale)
        return self._replace(log_scale=log_scale).bounded(jnp.sqrt(number.tiny))

    def bounded(self, floor: Array) -> Array:
        """The `log_scale` with each column's deviation, given those before it, at least `floor`.

        The likelihood factors into those conditionals, so this keeps an M-step the best possible.
        """
        log_floor = jnp.broadcast_to(jnp.log(floor).reshape(-1), self.shape[1:])
        if not self.is_full:
            log_floor = log_floor if self.log_scale.ndim + self.tied == 2 else log_floor.min()
            return jnp.maximum(self.log_scale, jnp.broadcast_to(log_floor, self.log_scale.shape))
        logs = self.log_scale.diagonal(0, -2, -1)[..., None, :]
        lift = jnp.maximum(jnp.broadcast_to(log_floor, logs.shape) - logs, 0)
        diagonal = _diagonal(self.log_scale)
        return jnp.where(diagonal, self.log_scale + lift, self.log_scale * jnp.exp(lift))


def expecting_gaps(model: Any, gaps: bool) -> Any:
    """Marginalising a full covariance takes as long to compile as all the rest of a small fit."""

    def is_normal(node: Any) -> bool:
        return isinstance(node, Module) and "expects_gaps" in vars(node)

    return jax.tree.map(
        lambda x: x._with(expects_gaps=gaps) if is_normal(x) else x, model, is_leaf=is_normal
    )


def _correlated_step(moments: Moments, factor: Array, whiten: Array, free: Array) -> Array:
    """The best step if all columns have the same features free; or else one that helps."""
    alike = (free == free[:, :1]).all((1, 2), keepdims=True)
    one_by_one = matmul(whiten.mT, moments.cross) / (whiten**2).sum(1)[..., None]
    targets = jnp.where(alike, matmul(factor, moments.cross), one_by_one)
    step = least_squares.solve(moments.gram, targets, free)
    scores = matmul(whiten, step)
    slope, curvature = (
        (scores * x).sum((1, 2), keepdims=True)
        for x in (moments.cross, matmul(scores, moments.gram))
    )
    best = slope / jnp.where(curvature > 0, curvature, 1)
    return step * jnp.where(alike | (curvature <= 0), 1, best)


def _residuals(x: Array, means: Array) -> Array:
    return jnp.where(jnp.isnan(x)[None], 0, x[None] - means)


def _has_gaps(x: Array) -> Array:
    return (lanes.any_column(jnp.isnan(x)) & lanes.any_column(~jnp.isnan(x))).any()


def _diagonal(matrices: Any) -> np.ndarray:
    return np.eye(matrices.shape[-1], dtype=bool)[(None,) * (matrices.ndim - 2)]


def _solve(factor: Array, right: Array) -> Array:
    return lax.linalg.triangular_solve(factor, right, left_side=True, lower=True)


def _inverse(factor: Array) -> Array:
    return _solve(factor, jnp.broadcast_to(_diagonal(factor), factor.shape).astype(factor.dtype))


def _marginal_factor(factor: Array, seen: Array) -> Array:
    """Making the missing entries independent standard normals keeps every shape fixed."""
    both = seen[None, :, None] & seen[None, None]
    return jnp.linalg.cholesky(jnp.where(both, matmul(factor, factor.mT), _diagonal(factor)))


def _cholesky(log_scale: Array) -> Array:
    diagonal = _diagonal(log_scale)
    return jnp.where(diagonal, jnp.exp(jnp.where(diagonal, log_scale, 0)), jnp.tril(log_scale))


def _log_diagonal(factor: Any) -> Any:
    xp, diagonal = factor.__array_namespace__(), _diagonal(factor)
    return xp.where(diagonal, xp.log(xp.where(diagonal, factor, 1)), factor)


def _log_cholesky(covariances: Any) -> Any:
    xp = parameters.namespace(covariances)
    sizes = xp.sqrt(abs(covariances.diagonal(0, -2, -1)))
    symmetric = abs(covariances - covariances.mT) <= 1e-4 * sizes[..., None] * sizes[..., None, :]
    covariances = parameters.require("covariances", covariances, symmetric, "it must be symmetric.")
    if xp is np:
        scale = np.where(sizes > 0, sizes, 1)
        least = np.linalg.eigvalsh(covariances / scale[..., None] / scale[..., None, :]).min(-1)
        checks.reject("covariances", covariances, least <= 1e-14, "it must be positive definite.")
    return _log_diagonal(xp.linalg.cholesky(covariances))
