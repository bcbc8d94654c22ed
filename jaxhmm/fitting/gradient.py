"""Fitting by gradient, with L-BFGS or any optax optimiser."""

import math
import operator
import os
from collections.abc import Callable, Generator, Iterator
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxhmm.core import checks
from jaxhmm.core.rounding import padded_length, round_up
from jaxhmm.fitting.corpus import Batch
from jaxhmm.fitting.loop import Climb, Stopping, follow
from jaxhmm.fitting.objective import Context, Objective, Point, traced_loss
from jaxhmm.fitting.prior import Prior
from jaxhmm.fitting.result import Fit, Stop
from jaxhmm.fitting.space import Frozen, Params, project
from jaxhmm.model import HMM

if TYPE_CHECKING:  # elsewhere it is imported when needed, to keep `import jaxhmm` quick
    import optax

Evaluate = Callable[[Params], tuple[Any, float, Params]]  # anything, the loss, and its gradient
Steps = Generator[tuple[int, Any, Any], None, Stop]  # as an `Optimiser` gives them
TRIALS = 20  # in one line search


def fit_gradient(
    model: HMM,
    data: Any,
    optimizer: "optax.GradientTransformation | None" = None,
    *,
    lengths: Any = None,
    inputs: Any = None,
    labels: Any = None,
    weights: Any = None,
    frozen: Frozen = None,
    prior: Prior | None = None,
    stationary: bool = False,
    floor: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    distributed: bool = False,
    checkpoint: str | os.PathLike | None = None,
    max_steps: int = 1000,
    tol: float = 1e-4,
    progress: bool | None = None,
) -> Fit:
    """Climb from `model` along the gradient, and return the best model met. Zeros stay zero.

    The optimiser sees the parameters that `trainable` gives, and the loss for each observation.
    Other options are as for `fit_em`.

    Args:
        optimizer: any optax optimiser; by default L-BFGS.
        batch_size: how many sequences each step uses; by default all. The history then has an
            entry for each pass through the data.
        seed: for the order of the minibatches.
    """
    stopping = Stopping(max_steps, tol, progress, checkpoint).check()
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise TypeError(
            f"optimizer is of type {type(optimizer).__name__}, but must be one such as "
            "optax.adam(0.05). Give lengths by name."
        )
    if batch_size is not None and (optimizer is None or operator.index(batch_size) < 1):
        raise ValueError(
            "batch_size must be at least 1, and needs an optimizer such as optax.adam(0.05)."
        )
    given, options = (data, lengths, inputs, labels, weights), (frozen, prior, stationary, floor)
    objective = Objective.read(model, given, *options, distributed=distributed)
    result = partial(Fit.of, objective, labels=labels, weights=weights)
    if optimizer is None:
        return result(*climb(objective, objective.space.anchor, stopping))
    if batch_size is None or batch_size >= objective.summary.sequences:
        points = partial(_whole_batches, objective, optimizer)
    elif distributed:
        raise ValueError("A distributed fit takes whole batches; leave batch_size out.")
    else:
        points = partial(_minibatches, objective, optimizer, batch_size, max_steps, seed)
    return result(*_checked(objective, follow(objective, points, stopping, ascends=False)))


def climb(objective: Objective, start: HMM, stopping: Stopping) -> Climb:
    """By L-BFGS."""
    points = partial(ascent, objective, start)
    return _checked(objective, follow(objective, points, stopping, patience=9))


def _checked(objective: Objective, climb: Climb) -> Climb:
    """Name the parameters at fault, if no step could be taken for want of a gradient."""
    if climb.stop == "diverged" and len(climb.history) == 1:
        *_, slope = objective.gradient(objective.space.params(climb.point.model))
        if names := [name for name, x in slope.items() if not np.isfinite(x).all()]:
            raise ValueError(
                f"At the starting model, the gradient in {', '.join(names)} is NaN or infinite. "
                "Start elsewhere, or keep the log-density's derivative finite, also in a branch "
                "that jnp.where does not take."
            )
    return climb


def ascent(objective: Objective, start: HMM, state: Any = None) -> Steps:
    def evaluate(params: Params) -> tuple[Point, float, Params]:
        point, _, slope = objective.gradient(params)
        return point, -point.objective / objective.summary.observations, slope

    return lbfgs(evaluate, objective.space.params(project(objective.space, start)), state)


@cache
def _quasi_newton() -> tuple[Callable, Callable]:
    import optax

    transform = optax.scale_by_lbfgs(memory_size=20)
    return jax.jit(transform.init), jax.jit(transform.update)


def lbfgs(evaluate: Evaluate, params: Params, state: Any = None) -> Steps:
    """What `evaluate` gives at the start and after each step that gains; and the state there.

    optax picks the directions. The line search is on the host, so that the loss is compiled once,
    runs on all cores, and is compared in float64.
    """
    begin, update = _quasi_newton()
    params, memory, fresh = state or (jax.tree.map(np.asarray, params), begin(params), True)
    found, loss, slope = evaluate(params)
    yield 1, found, (params, memory, fresh)
    while params:
        direction, memory = update(slope, memory, params)
        step, blocked = _line_search(evaluate, params, loss, slope, jax.device_get(direction))
        stuck = fresh and (blocked or step is None)
        if fresh := blocked or step is None:  # the remembered curvature may mislead, so drop it
            memory = begin(params)
        if step is not None:
            params, found, loss, slope = step
            yield 1, found, (params, memory, fresh)
        if stuck:
            return "diverged" if blocked else "converged"
    return "converged"


def _dot(a: Params, b: Params) -> float:
    return sum(float(np.vdot(np.asarray(a[name], np.float64), b[name])) for name in a)


def _line_search(
    evaluate: Evaluate, params: Params, loss: float, slope: Params, direction: Params
) -> tuple[tuple | None, bool]:
    """Bracket a step against `direction` that meets Wolfe's conditions, or at least gains.

    Also whether a loss or slope that is not finite kept it from meeting them.
    """
    fall, size, short, long, best = _dot(slope, direction), 1.0, 0.0, math.inf, None
    rounding = 2 * float(np.finfo(checks.default_float()).eps) * max(abs(loss), 1)
    blocked = not math.isfinite(fall)
    for _ in range(TRIALS if 0 < fall < math.inf else 0):
        trial = {name: x - size * direction[name] for name, x in params.items()}
        found, trial_loss, trial_slope = evaluate(trial)
        trial_fall = _dot(trial_slope, direction)
        # Where rounding hides the gain, the slopes at both ends still show it.
        hidden = trial_loss <= loss + rounding and trial_fall > -0.8 * fall
        finite = math.isfinite(trial_loss) and math.isfinite(trial_fall)
        if not (finite and (hidden or trial_loss < loss - 1e-4 * size * fall)):
            long, blocked = size, not finite
        else:
            short, best = size, (trial, found, trial_loss, trial_slope)
            if trial_fall < 0.9 * fall:
                return best, False
        size = 4 * size if long == math.inf else short + (long - short) / 3
    return best, blocked


@partial(jax.jit, static_argnums=0)
def _update(
    optimizer: Any, context: Context, params: Params, state: Any, loss: Array, slope: Params
) -> tuple[Params, Any]:
    import optax

    extras = {"value": loss, "grad": slope, "value_fn": partial(traced_loss, context)}
    changes, state = optax.with_extra_args_support(optimizer).update(slope, state, params, **extras)
    return optax.apply_updates(params, changes), state


@partial(jax.jit, static_argnums=0)
def _begin(optimizer: Any, params: Params) -> Any:
    return optimizer.init(params)


def _whole_batches(
    objective: Objective, optimizer: Any, state: Any
) -> Iterator[tuple[int, Point, Any]]:
    params = objective.space.params(objective.space.anchor)
    state = state or (params, _begin(optimizer, params))
    context = objective.context()
    context = context if objective.at_hand else context._replace(batches=None)
    while True:
        point, *descent = objective.gradient(state[0])
        yield 1, point, state
        state = _update(optimizer, context, *state, *descent)


def _minibatches(
    objective: Objective, optimizer: Any, size: int, most: int, seed: int, state: Any
) -> Iterator[tuple[int, Point, Any]]:
    params = objective.space.params(objective.space.anchor)
    params, memory, steps = state or (params, _begin(optimizer, params), 0)
    taken = 0
    while True:
        yield taken, objective.gradient(params)[0], (params, memory, steps)
        rng, taken = np.random.default_rng([seed, int(steps)]), 0
        for batch in islice(_epoch(objective, size, rng), most - steps):
            _, *descent = objective.gradient(params, batch)
            params, memory = _update(optimizer, objective.context(batch), params, memory, *descent)
            taken += 1
        steps = steps + taken


def _epoch(objective: Objective, size: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Each part's sequences in shuffled minibatches, weighted so that each stands for all."""
    for corpus in objective.source.corpora():
        order = rng.permutation(len(corpus.lengths))
        for rows in np.array_split(order, -(-len(order) // size)) if len(order) else ():
            longest = int(corpus.lengths[rows].max())
            # A power of two, so that few shapes are compiled.
            steps = min(round_up(longest, longest), int(corpus.lengths.max()))
            batch = corpus.batch(rows, (size, padded_length(steps)))
            yield batch._replace(
                weights=batch.weights * (int(objective.summary.sequences) / len(rows))
            )
