"""Each operation through each interface, with the peers' public calls for the same job."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import librosa
import numpy as np
import pandas as pd
from dynamax.hidden_markov_model import inference as dynamax
from hmmlearn import hmm

import jaxhmm
from jaxhmm import HMM, InOrder, emissions

OPERATIONS = [
    "viterbi",
    "log_likelihood",
    "posterior",
    "forward",
    "backward",
    "viterbi_table",
    "expected_counts",
    "pair_posteriors",
    "path_log_prob",
    "path_entropy",
    "top_paths",
    "sample_paths",
    "crf_loss",
    "align",
]
CORE_DOORS = ["core", "core, NumPy", "jit", "jit+vmap"]
MODEL_DOORS = ["NumPy", "pandas", "string", "ragged"]
BATCHED = {"core", "jit+vmap", "NumPy", "ragged"}  # the others take all the steps as one sequence
SYMBOLS = "ACGT"


class Job(NamedTuple):
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    parts: list[Callable[[], Any]]  # of a model's method: its emissions, and the core call
    check: Callable[[Any], None]


class Setting(NamedTuple):
    """A model, and data drawn from it."""

    model: HMM
    peer: Any  # the same in hmmlearn
    states: np.ndarray  # [B, T] or [T]
    observations: np.ndarray

    @classmethod
    def draw(cls, shape: tuple[int, ...], size: int, text: bool, rng: np.random.Generator):
        initial = np.full(size, 1 / size)
        transition = 0.8 * np.eye(size) + 0.2 * rng.dirichlet(np.ones(size), size)
        if text:
            peer = hmm.CategoricalHMM(size, implementation="scaling")
            peer.emissionprob_ = rng.dirichlet(np.ones(len(SYMBOLS)), size)
            emission = emissions.Categorical(peer.emissionprob_, symbols=SYMBOLS)
        else:
            peer = hmm.GaussianHMM(size, implementation="scaling")
            means, variances = 2 * rng.normal(size=(size, 3)), rng.uniform(0.5, 2, (size, 3))
            peer.means_, peer.covars_ = means, variances
            emission = emissions.Gaussian(means, variances)
        peer.startprob_, peer.transmat_ = initial, transition
        model = HMM(initial, transition, emission)
        states, x = jax.device_get(model.sample(jax.random.key(0), int(np.prod(shape))))
        x = x if text else x.astype(float)
        return cls(model, peer, states.reshape(shape), x.reshape(shape + x.shape[1:]))

    def potentials(self) -> list[jax.Array]:
        logs = jnp.log(self.model.initial), jnp.log(self.model.transition)
        return [*logs, _log_density(self.model.emission, self.observations)]


_log_density = jax.jit(lambda emission, x: emission.log_density(x))


def _states_for(operation: str, states: np.ndarray) -> list[np.ndarray]:
    if operation == "align":
        return [states[..., :: states.shape[-1] // 9][..., :9]]
    return [states] if operation in ("path_log_prob", "crf_loss") else []


def _core(operation: str) -> Callable:
    function = getattr(jaxhmm, operation)
    function = partial(function, jax.random.key(0)) if operation == "sample_paths" else function
    return lambda *given: function(*given[:3], **dict(zip(["states"], given[3:], strict=False)))


def _dynamax(operation: str) -> Callable | None:
    return {
        "viterbi": dynamax.hmm_posterior_mode,
        "log_likelihood": dynamax.hmm_filter,
        "forward": dynamax.hmm_filter,
        "backward": lambda _, *rest: dynamax.hmm_backward_filter(*rest),
        "posterior": dynamax.hmm_smoother,
        "expected_counts": dynamax.hmm_smoother,
        "sample_paths": partial(dynamax.hmm_posterior_sample, jax.random.key(0)),
    }.get(operation)


def _checker(operation: str, setting: Setting, x: np.ndarray, lengths: list) -> Callable:
    """Compares the total score of a result that has one with hmmlearn's."""

    def check(result: Any) -> None:
        if operation == "viterbi":
            ours, theirs = result.log_prob, setting.peer.decode(x, lengths)[0]
        elif operation == "log_likelihood" or hasattr(result, "log_likelihood"):
            ours = getattr(result, "log_likelihood", result)
            theirs = setting.peer.score(x, lengths)
        else:
            assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(result))
            return
        np.testing.assert_allclose(np.sum(np.float64(ours)), theirs, rtol=2e-6)

    return check


def _joined(setting: Setting) -> tuple[np.ndarray, list]:
    """As hmmlearn takes it."""
    steps = setting.states.shape[-1]
    x = setting.observations.reshape(setting.states.size, -1)
    return x, [steps] * (len(x) // steps)


def _as_column(text: str) -> np.ndarray:
    table = bytes.maketrans(SYMBOLS.encode(), bytes(range(len(SYMBOLS))))
    return np.frombuffer(text.encode().translate(table), np.uint8)[:, None]


def core_job(operation: str, door: str, setting: Setting) -> Job:
    logs, ours, theirs = setting.potentials(), _core(operation), _dynamax(operation)
    given = [*logs, *map(jnp.asarray, _states_for(operation, setting.states))]
    plain = [setting.model.initial, setting.model.transition, logs[2]]
    if door == "core, NumPy":
        given, plain = jax.device_get((given, plain))
    if door == "jit+vmap":
        ours = jax.vmap(ours, (None, None, *[0] * (len(given) - 2)))
    if theirs and door in BATCHED:
        theirs = jax.vmap(theirs, (None, None, 0))
    peers = {"dynamax": partial(jax.jit(theirs), *plain)} if theirs else {}
    if operation == "viterbi" and door.startswith("core"):
        initial, transition, emission = (np.float64(x) for x in plain)
        initial, transition = initial / initial.sum(), transition / transition.sum(1)[:, None]
        probs = np.exp(emission - emission.max(-1, keepdims=True)).mT
        peers["librosa"] = partial(librosa.sequence.viterbi, probs, transition, p_init=initial)
    ours = jax.jit(ours) if door.startswith("jit") else ours
    return Job(partial(ours, *given), peers, [], _checker(operation, setting, *_joined(setting)))


def _parts(operation: str, setting: Setting) -> list[Callable]:
    given = *setting.potentials(), *_states_for(operation, setting.states)
    emit = partial(_log_density, setting.model.emission, setting.observations)
    return [emit, partial(_core(operation), *given)]


def model_job(operation: str, door: str, setting: Setting) -> Job:
    (model, peer, states, data), (x, lengths) = setting, _joined(setting)
    paths = _states_for(operation, states)
    parts = _parts(operation, setting)
    theirs = {"viterbi": peer.decode, "log_likelihood": peer.score, "posterior": peer.predict_proba}
    peer_data: Callable = partial(np.asarray, x)
    if door == "pandas":
        data = pd.DataFrame(data, pd.date_range("2000", periods=len(data), freq="s"))
        peer_data = data.to_numpy
    elif door == "string":
        data = "".join(np.array(list(SYMBOLS))[data])
        peer_data = partial(_as_column, data)
    elif door == "ragged":  # the same steps, cut elsewhere
        ends = np.cumsum(lengths)[:-1]
        ends += np.random.default_rng(0).integers(-lengths[0] // 3, lengths[0] // 3, len(ends))
        data, lengths = np.split(x, ends), np.diff(ends, prepend=0, append=len(x))
        padded = np.zeros((len(data), lengths.max(), *x.shape[1:]))
        padded[np.arange(lengths.max()) < lengths[:, None]] = x
        at = np.minimum(np.arange(lengths.max()), states.shape[-1] - 1)
        parts = _parts(operation, Setting(model, peer, states[:, at], padded))
        paths = np.split(states.ravel(), ends)
        paths = [[own for path in paths for own in _states_for(operation, path)]]
        paths = paths if paths[0] else []
        peer_data = partial(np.concatenate, data)

    if operation == "align":
        ours = partial(model.viterbi, data, labels=InOrder(*paths))
    elif operation == "sample_paths":
        ours = partial(model.sample_paths, jax.random.key(0), data)
    else:
        options = dict(zip(["states"], paths, strict=False))
        ours = partial(getattr(model, operation), data, **options)
    call = theirs.get(operation)
    peers = {"hmmlearn": lambda: call(peer_data(), lengths)} if call else {}
    return Job(ours, peers, parts, _checker(operation, setting, x, lengths))
