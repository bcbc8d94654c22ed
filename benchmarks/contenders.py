"""Each library's calls for the four operations, with inputs prepared outside the timing.

A call returns a path [B, T], a log-likelihood [B], posteriors [B, T, K], or the summed
log-likelihood's gradient in (log transitions, log emissions). A list stands for the B axis.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from cases import Case
from dynamax.hidden_markov_model import inference, parallel_inference
from hmmlearn import _hmmc
from librosa.sequence import _viterbi

import jaxhmm

OPERATIONS = ["viterbi", "likelihood", "posterior", "gradient"]
Calls = dict[str, Callable[[], Any]]  # by contender


def _core(operation: str, method: str) -> Callable:
    def call(*arguments: Any) -> Any:
        if operation == "viterbi":
            return jaxhmm.viterbi(*arguments, method=method).states
        if operation == "posterior":
            return jaxhmm.posterior(*arguments, method=method).probs
        return jaxhmm.log_likelihood(*arguments, method=method)

    return call


def _differentiated(operation: str, function: Callable) -> Callable:
    if operation != "gradient":
        return function
    return jax.grad(lambda *arguments: function(*arguments).sum(), (1, 2))


@cache
def _our_functions(operation: str) -> dict[str, Callable]:
    mapped = jax.vmap(_core(operation, "auto"), (None, None, 0, 0))
    return {
        "jaxhmm": _differentiated(operation, _core(operation, "auto")),
        "jit+vmap": jax.jit(_differentiated(operation, mapped)),
        "scan": jax.jit(_differentiated(operation, _core(operation, "scan"))),
    }


def _on_device(case: Case, chain: tuple, dtype: type) -> list:
    return [jnp.asarray(x, dtype) for x in (*chain, case.log_emission)]


def ours(operation: str, case: Case) -> Calls:
    arguments = *_on_device(case, case.log_chain(), np.float32), jnp.asarray(case.lengths)
    return {name: partial(f, *arguments) for name, f in _our_functions(operation).items()}


def reference(operation: str, case: Case) -> Any:
    """The plain scan in float64, which the tests hold to path enumeration."""
    with jax.enable_x64():
        arguments = _on_device(case, case.log_chain(), np.float64)
        return jax.device_get(_our_functions(operation)["scan"](*arguments, case.lengths))


@cache
def _dynamax_functions(operation: str, parallel: bool) -> dict[str, Callable]:
    module: Any = parallel_inference if parallel else inference
    batched = partial(jax.vmap, in_axes=(None, None, 0))
    smoother = batched(module.hmm_smoother)
    likelihood = batched(lambda *x: module.hmm_filter(*x).marginal_loglik)

    def by_autodiff(initial: Any, transition: Any, emission: Any) -> tuple:
        moves, visits = _differentiated("gradient", likelihood)(initial, transition, emission)
        return transition * moves, visits

    def by_smoothing(*arguments: Any) -> tuple:
        smoothed = smoother(*arguments)
        moves = smoothed.trans_probs
        return moves.sum(range(moves.ndim - 2)), smoothed.smoothed_probs

    functions = {
        "viterbi": {} if parallel else {"": batched(inference.hmm_posterior_mode)},
        "likelihood": {"": likelihood},
        "posterior": {"": lambda *x: smoother(*x).smoothed_probs},
        "gradient": {" autodiff": by_autodiff, " smoother": by_smoothing},
    }[operation]
    if operation == "posterior" and not parallel:
        two_filters = batched(inference.hmm_two_filter_smoother)
        functions[" two-filter"] = lambda *x: two_filters(*x).smoothed_probs
    return {f"dynamax{' parallel' * parallel}{kind}": jax.jit(f) for kind, f in functions.items()}


def dynamax(operation: str, case: Case, parallel: bool = False) -> Calls:
    """It takes no lengths, so it decodes the padding too."""
    arguments = _on_device(case, case[:2], np.float32)
    functions = _dynamax_functions(operation, parallel)
    return {name: partial(f, *arguments) for name, f in functions.items()}


def _unpadded(case: Case) -> list[np.ndarray]:
    return [np.float64(x[:n]) for x, n in zip(case.log_emission, case.lengths, strict=True)]


def hmmlearn(operation: str, case: Case) -> Calls:
    """Its compiled kernels, called directly. `scaling` is given exponentials for free."""
    chain, logs = case[:2], _unpadded(case)
    if operation == "viterbi":
        return {"hmmlearn": lambda: [_hmmc.viterbi(*chain, x)[1] for x in logs]}

    def scaling(x: np.ndarray) -> Any:
        total, forward, scales = _hmmc.forward_scaling(*chain, x)
        if operation == "likelihood":
            return total
        backward = _hmmc.backward_scaling(*chain, x, scales)
        probs = forward * backward / scales[:, None]
        if operation == "posterior":
            return probs
        return _hmmc.compute_scaling_xi_sum(forward, case.transition, backward, x), probs

    def log(x: np.ndarray) -> Any:
        total, forward = _hmmc.forward_log(*chain, x)
        if operation == "likelihood":
            return total
        backward = _hmmc.backward_log(*chain, x)
        probs = np.exp(forward + backward - total)
        if operation == "posterior":
            return probs
        return np.exp(_hmmc.compute_log_xi_sum(forward, case.transition, backward, x)), probs

    def each(function: Callable, sequences: list) -> Any:
        results = [function(x) for x in sequences]
        if operation != "gradient":
            return results
        return sum(moves for moves, _ in results), [probs for _, probs in results]

    return {
        "hmmlearn scaling": partial(each, scaling, [np.exp(x) for x in logs]),
        "hmmlearn log": partial(each, log, logs),
    }


def librosa(operation: str, case: Case) -> Calls:
    """Its compiled kernel, on logarithms, without the checks and floors of the public call."""
    if operation != "viterbi":
        return {}
    logs, (initial, transition) = _unpadded(case), case.log_chain()
    no_pruning = [-np.inf][: len(inspect.signature(_viterbi).parameters) - 3]  # from version 1.0
    return {"librosa": lambda: [_viterbi(x, transition, initial, *no_pruning)[0] for x in logs]}


def torbi(operation: str, case: Case, device: str = "cuda") -> Calls:
    import torch
    from torbi import decode

    if operation != "viterbi":
        return {}
    initial, transition = map(np.float32, case.log_chain())
    arrays = case.log_emission, case.lengths, transition.T.copy(), initial  # rows are targets
    tensors = [torch.as_tensor(x, device=device) for x in arrays]

    def call() -> Any:
        path = decode(*tensors, num_threads=torch.get_num_threads())
        torch.get_device_module(device).synchronize()
        return path

    return {"torbi": call}


def peers(operation: str, case: Case, on_gpu: bool) -> Calls:
    if not on_gpu:
        return dynamax(operation, case) | hmmlearn(operation, case) | librosa(operation, case)
    fits = case.log_emission.nbytes * len(case.initial) < 2 << 30  # it holds [B, T, K, K]
    parallel = dynamax(operation, case, parallel=True) if fits else {}
    return dynamax(operation, case) | parallel | torbi(operation, case)
