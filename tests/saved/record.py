"""Models whose files every later release must open, and what was recorded of them.

`PYTHONPATH=tests python tests/saved/record.py` writes those that have no file yet. A file and its
record never change once they are committed.
"""

import json
from pathlib import Path

import families
import jax
import jax.numpy as jnp
import numpy as np

import jaxhmm
from jaxhmm import HMM, KneserNey, MarkovChain, MarkovClassifier, transitions
from jaxhmm import emissions as e
from jaxhmm.saving.archive import VERSION

FOLDER = Path(__file__).parent
PUBLIC = """initial transition final states emission dynamics durations coefficients probs symbols
trials rates means shapes locations scales dofs concentrations covariances tied intercepts
zero_probs base weights components parts column_names memory params classes priors models order
counts log_means"""
START, MOVES = [0.25, 0.75], [[0.9, 0.1], [0.3, 0.7]]
TEXTS = ["the cat sat", "a hat", "der Bär saß", "die Tür", "ο γάτος"]  # noqa: RUF001
INPUTS = [[0.5, -1, 0, 1], [1, 2, -1, 0.5], [-0.5, 0, 2, 1], [0, 1, 1, -2]]


class Exponential(e.Emission):
    log_means: jax.Array

    @property
    def num_states(self):
        return len(self.log_means)

    def log_density(self, x):
        log_means = jnp.broadcast_to(self.log_means, (*x.shape, self.num_states))
        return -jnp.nan_to_num(x)[..., None] * jnp.exp(-log_means) - log_means


def case(name):
    return families.CASES[name].build()


def columns():
    names = "poisson", "negative binomial", "inflated gamma", "student t", "von mises", "mixture"
    parts = {name: case(name) for name in names} | {
        ("a", "b", "c"): case("multinomial"),
        7: e.Bernoulli([0, 0.4]),
        ("x", "y", "z"): case("tied diagonal"),
    }
    moves = transitions.edges([1, 0, 0], [1, 1, 0], [0.8, 0.3, 0.7])
    return HMM([1, 0], moves, e.Independent(parts), final=[0, 0.2], states=[("é", 1), b"\xff"])


def regressions():
    parts = e.Independent([case("linear"), case("logistic"), case("autoregression")])
    model = HMM(START, transitions.Logit(MOVES, families.MATRIX_LAGS[:, 0, :, :2]), parts)
    # As after a fit, no origin is 0.
    return jax.tree.map(lambda leaf: leaf + 0.125, model)


def durations():
    words = e.Categorical(families.PROBS, symbols=["to", 1.5, e.UNSEEN], missing=["?"])
    moves = transitions.Durations([[0, 1], [1, 0]], [[0.2, 0.8, 0], [0.5, 0.25, 0.25]])
    return HMM(START, moves, words, states=[float("inf"), False])


def second_order():
    pairs = e.Gaussian(np.r_[families.MEANS, -families.MEANS], np.r_[families.FULL, families.FULL])
    return HMM(START, transitions.HigherOrder([MOVES, MOVES[::-1]]), e.Recent(pairs, 2))


def own_code():
    parts = [e.Custom(families.log_normal, case("numpyro").params), Exponential(jnp.arange(2.0))]
    return HMM(START, MOVES, e.Independent(parts))


def mixed_classifier():
    models = [
        MarkovChain(np.array(MOVES) / 2, [MOVES, [[0, 1], [0.5, 0.5]]], symbols="ab"),
        MarkovChain.fit(["abba", "bab"], smoothing=0.5),
        HMM(START, MOVES, e.Categorical(MOVES, symbols="ab")),
    ]
    return MarkovClassifier(models, [0.5, 0.3, 0.2], classes=["given", 2, (3.0, None)])


def languages():
    labels = ["en", "en", "de", "de", "el"]
    return MarkovClassifier.fit(TEXTS, labels, order=2, smoothing=KneserNey(0.75, 0.25))


ROWS = [[3, 5, 0, 1.5, -3, 4, 1, 2, 3, 0, 0, 1, 2], [12, 40, 5.5, 8, 1, 9, 0, 1, 5, 1, 3, -1, 2]]
MODELS = {  # each with data to score
    "columns": (columns, ROWS),
    "regressions": (regressions, [[1, 0, 0.5], [2, 1, 1], [0, 1, 4], [-1, 0, 3]]),
    "durations": (durations, ["to", "?", 1.5, "other", "to"]),
    "second_order_float64": (second_order, [[0, 1, 2], [3, -1, 2], [-2, 1, 0]]),
    "own_code": (own_code, [[1, 2], [15, 0.5]]),
    "mixed_classifier": (mixed_classifier, "abab"),
    "languages": (languages, "Die  Katze saß"),
    "words": (lambda: MarkovChain.fit(TEXTS, order=2, tokens="words", smoothing=0), "the cat sat"),
}
CUSTOM = {"own_code": [families.log_normal, Exponential]}


def parameters(thing, place="model"):
    """All that the public attributes show: arrays as lists, and anything else as its repr."""
    if isinstance(thing, jax.Array | np.ndarray):
        return {place: np.asarray(thing).tolist()}
    if place.endswith((".parts", ".components", ".models")):
        parts = dict(enumerate(thing))
    elif place.endswith(".params"):
        parts = thing
    elif isinstance(thing, jaxhmm.module.Module):
        # A fitted chain's tables follow from its counts; only it has counts.
        is_fitted = getattr(thing, "tally", None)
        left_out = ("initial", "transition") if is_fitted else ("counts",)
        names = [name for name in PUBLIC.split() if name not in left_out]
        if place.endswith(".dynamics"):  # the rest of these is private
            names = ["durations", "coefficients"]
        elif isinstance(thing, e.Custom):
            names = ["params"]
        parts = {name: getattr(thing, name) for name in names if hasattr(thing, name)}
    else:
        return {place: repr(thing)}
    return {k: v for name, x in parts.items() for k, v in parameters(x, f"{place}.{name}").items()}


def score(model, data):
    if isinstance(model, MarkovClassifier):
        return model.log_scores(data).tolist()
    data = np.array(data) if isinstance(data[0], list) else data
    driven = isinstance(model, HMM) and model.emission.num_inputs
    return float(model.log_likelihood(data, **{"inputs": np.array(INPUTS)} if driven else {}))


if __name__ == "__main__":
    for name, (build, data) in MODELS.items():
        path = FOLDER / f"{name}.v{VERSION}.npz"
        if not path.exists():
            with jax.enable_x64("float64" in name):
                jaxhmm.save(path, model := build())
                record = {"data": data, "score": score(model, data)} | parameters(model)
            lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
            path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
