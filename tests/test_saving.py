"""Models come back whole from files."""

import dataclasses
import enum
import json
import re
from datetime import date, datetime
from typing import NamedTuple

import families
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from saved import record
from saved.record import MOVES, START, TEXTS, Exponential
from test_dynamics import KINDS as DYNAMICS

import jaxhmm
from jaxhmm import HMM, MarkovChain, MarkovClassifier, transitions
from jaxhmm import emissions as e
from jaxhmm.module import static
from jaxhmm.saving import archive, values
from jaxhmm.saving.schema import KINDS

FILES = sorted(record.FOLDER.glob("*.npz"))


def emitting(emission, **options):
    return HMM(START, MOVES, emission, **options)


def on_40_states(moves):
    return HMM(np.eye(40)[0], moves, e.Poisson(np.arange(40)))


def of_fitted_chains():
    chains = MarkovChain.fit("Abab", order=0), MarkovChain.fit("ßab", order=3, smoothing=1)
    return MarkovClassifier(chains, [0, 1])


MODELS = {
    **{name: lambda case=case: emitting(case.build()) for name, case in families.CASES.items()},
    **{name: build for name, (build, _) in (DYNAMICS | record.MODELS).items()},
    "recorded durations": record.durations,
    "semi-Markov": DYNAMICS["durations"][0],
    "compressed": lambda: on_40_states(np.eye(40)[::-1]),
    "banded": lambda: on_40_states(transitions.local(40, 2)),
    "one state": lambda: HMM([1], [[1]], e.Gaussian([[0]], [[[1]]])),
    "order 0": lambda: MarkovChain(None, [0, 1], symbols=[3, 2.5]),
    "numbers": lambda: MarkovChain.fit(np.arange(300), order=2, symbols=[-1]).update([4, 400]),
    "tuples": lambda: MarkovChain.fit([[("a", 1), "b", ("a", 1)]], order=5),
    "of fitted chains": of_fitted_chains,
    "one of a classifier's chains": lambda: record.languages().models[1],
}


def codes_of(model):
    """What `load` needs to be given."""
    own = e.Custom, Exponential
    found = jax.tree.leaves(model, is_leaf=lambda x: isinstance(x, own))
    return [x if isinstance(x, e.Custom) else type(x) for x in found if isinstance(x, own)]


def assert_same(a, b):
    """Every field, to the bit and the type."""
    assert type(a) is type(b)
    if isinstance(a, jax.Array | np.ndarray):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    elif dataclasses.is_dataclass(type(a)):
        for field in dataclasses.fields(a):
            assert_same(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, tuple | list):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    else:
        assert a == b or (a != a and b != b)
        assert repr(a) == repr(b)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def round_trip(path, model, **options):
    jaxhmm.save(path, model)
    return jaxhmm.load(path, **options)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_comes_back_to_the_bit(name, path):
    model = MODELS[name]()
    loaded = round_trip(path, model, custom=codes_of(model))
    first = path.read_bytes()
    assert_same(model, loaded)
    for twin in loaded, MODELS[name]():
        jaxhmm.save(path, twin)
        assert path.read_bytes() == first
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*families.CASES, *DYNAMICS])
def test_fitted_models_come_back_to_the_bit(name, path):
    model = MODELS[name]()
    driven = model.emission.num_inputs or name == "logit"
    inputs = {"inputs": np.random.default_rng(0).normal(3, 2, (60, 2))} if driven else {}
    data = model.sample(jax.random.key(0), 60, **inputs)
    data = np.asarray(data.observations)[: int(data.length)]
    fitted = jaxhmm.fit_em(model, data, max_steps=2, **inputs).model
    loaded = round_trip(path, fitted, custom=codes_of(model))
    assert_same(fitted, loaded)
    assert loaded.log_likelihood(data, **inputs) == fitted.log_likelihood(data, **inputs)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_files_of_earlier_releases_open_whole(file, path):
    name, recorded = file.name.split(".")[0], json.loads(file.with_suffix(".json").read_text())
    with jax.enable_x64(wide := "float64" in name):
        model = jaxhmm.load(file, custom=record.CUSTOM.get(name, ()))
        found = record.parameters(model) | {"score": record.score(model, recorded.pop("data"))}
    for key, value in recorded.items():
        if isinstance(value, str):
            assert found[key] == value, key
        else:
            assert_allclose(found[key], value, rtol=1e-12 if wide else 1e-5, err_msg=key)
    if file.stem.endswith(f".v{archive.VERSION}"):
        jaxhmm.save(path, model)
        with np.load(path) as again, np.load(file) as original:
            np.testing.assert_equal(dict(again), dict(original))


def test_every_kind_has_a_row_a_file_and_a_description():
    public = {x for x in map(vars(e).get, e.__all__) if isinstance(x, type)}
    assert public <= {kind.cls for kind in KINDS.values()}
    kept = b"".join(file.read_bytes() for file in FILES)
    assert {x.decode() for x in re.findall(rb'"kind": "(\w+)"', kept)} == KINDS.keys()
    page = (record.FOLDER.parents[1] / "docs" / "saving.md").read_text("utf-8")
    for name, kind in KINDS.items():
        (row,) = re.findall(rf"^\| [^|]*`{name}`[^|]* \|(.*)", page.split("### Kinds")[1], re.M)
        assert all(f"`{key}`" in row for key in kind.keys), name
    assert all(f'"{tag}"' in page for tag in values.TAGS if not tag.startswith("numpy"))


LABELS = [
    *("", "array", "a\0", '🎲\u2028"', "\ud83c\udfb2", "\udcff", b"\xff\0", 2**70, -3, True),
    *(2.0, -0.0, 0.1, 5e-324, float("-inf"), float("nan"), date(2020, 2, 29)),
    *(datetime(2020, 1, 2, 3), (), (None, (b"", 1.0))),
    *(np.int8(-7), np.uint64(2**64 - 1), np.float32(0.3), np.float16("inf"), np.float64(0.7)),
    *(np.str_("é"), np.bytes_(b"x"), np.datetime64("2021-03-04")),
]


def test_labels_keep_their_types(path):
    labels = [*LABELS, tuple(LABELS), (np.True_, np.str_(""), np.datetime64(5, "ns"))]
    size, chain = len(labels), MarkovChain(None, [1])
    symbols = [x for x in LABELS if not isinstance(x, tuple)]
    words = e.Categorical(np.full((size, len(symbols)), 1 / len(symbols)), symbols=symbols)
    for model in (
        HMM(np.eye(size)[0], np.eye(size), words, states=labels),
        MarkovClassifier([chain] * size, classes=labels),
        emitting(e.Categorical(MOVES, missing=[np.int16(-1), "?"])),
        emitting(e.Independent({x: e.Poisson([1, 2]) for x in (None, np.int32(4), "a")})),
    ):
        assert_same(model, round_trip(path, model))


class Colour(enum.StrEnum):
    RED = "red"


class Layer(NamedTuple):
    centres: jax.Array
    squash: object


def layered(params, x):
    return -abs(x - params.squash(params.centres))


def laplace(centres, x):
    return -abs(x - centres)


def normal(centres, x):
    return -((x - centres) ** 2)


def stacked(model):
    return jax.tree.map(lambda x: np.stack([x, x]), model)


def halved(leaf):
    return np.asarray(leaf) / 2 if leaf.dtype.kind == "f" else leaf


def nested(depth):
    return (nested(depth - 1),) if depth else 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: m._with(states=(Colour.RED, 1)), "model.states: .*Colour"),
        (lambda m: m._with(states=(pd.Timestamp(0), 1)), "Timestamp"),
        (lambda m: m._with(states=(frozenset(), 1)), "frozenset"),
        (lambda m: m._with(states=(nested(70), 1)), "nested too deeply"),
        (stacked, "stack of models"),
        (lambda m: jax.tree.map(lambda x: np.asarray(x) * np.nan, m), r"logits: .*\[0\] is nan"),
        (lambda m: jax.tree.map(np.float16, m), "dtype float16"),
        (lambda m: stacked(MarkovChain(START, MOVES)), "stack of chains"),
        (lambda m: stacked(MarkovChain.fit("ab")), "changed after the fit"),
        (lambda m: jax.tree.map(halved, record.languages()), "changed after the fit"),
        (lambda m: m.emission, "of type Poisson"),
        (
            lambda m: jaxhmm.Fit(m, 0, np.zeros(1), "converged", 1, 1, (), None),
            r"pass its `\.model`",
        ),
        (lambda m: emitting(Exponential(np.array(["a", "b"]))), "dtype <U1"),
        (lambda m: emitting(Exponential([object(), 1])), "emission.fields: .*object"),
        (lambda m: MarkovClassifier([record.languages().models[0], Scorer()]), "1: .*Scorer"),
    ],
)
def test_what_cannot_be_kept_is_refused_before_the_file_is_touched(build, message, path):
    path.write_bytes(b"old")
    with pytest.raises((TypeError, ValueError), match=message):
        jaxhmm.save(path, build(emitting(e.Poisson([1, 2]))))
    assert [x.read_bytes() for x in path.parent.iterdir()] == [b"old"]


class Scorer:
    log_likelihood = None


def test_a_traced_model_is_refused(path):
    with pytest.raises(TypeError, match="outside jit"):
        jax.eval_shape(lambda model: jaxhmm.save(path, model), emitting(e.Poisson([1, 2])))


@pytest.mark.parametrize("name", ["poisson", "numpyro", "order 0", "words", "languages"])
def test_precision_is_kept_or_the_file_is_refused(name, path):
    narrow = MODELS[name]()
    with jax.enable_x64():
        assert_same(narrow, round_trip(path, narrow, custom=codes_of(narrow)))
        wide = MODELS[name]()
    jaxhmm.save(path, wide)
    with pytest.raises(ValueError, match=r"saved in float64.*jax_enable_x64"):
        jaxhmm.load(path, custom=codes_of(narrow))
    with jax.enable_x64():
        assert_same(wide, jaxhmm.load(path, custom=codes_of(narrow)))


def test_a_log_density_alone_restores_plain_params(path):
    def density(params, x):
        return laplace(params["a"][0], x) * params["power"]

    others = jnp.array([1.5, np.nan], jnp.bfloat16), np.arange(3, dtype=np.int8), None, "text"
    model = emitting(e.Custom(density, {"a": [np.array([1.0, 2]), others], "power": 2}))
    assert_same(model, round_trip(path, model, custom=density))
    for given, message in [
        ((), "model.emission: .*pass custom= the log-density 'density'"),
        ([density] * 2, "1 more than"),
        (laplace, "laplace does not suit"),
        (lambda params, x: jnp.zeros(3), "3 states, but 2 were saved"),
        ("density", "needs the log-density"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxhmm.load(path, custom=given)


def test_an_example_restores_params_that_hold_code(path):
    model = emitting(e.Custom(layered, Layer(jnp.array([1.0, 2]), jnp.tanh)))
    example = e.Custom(layered, Layer(jnp.zeros(2), jnp.tanh))
    assert_same(model, round_trip(path, model, custom=example))
    for given, message in [
        (layered, "needs a Custom emission built like"),
        (e.Custom(laplace, jnp.zeros(2)), "had the leaves"),
        (e.Custom(layered, Layer(jnp.zeros(3), jnp.tanh)), r"'centres' .* shape \(2,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxhmm.load(path, custom=given)


def test_functions_are_matched_by_name_and_then_in_order(path):
    model = emitting(e.Independent([e.Custom(f, jnp.arange(2.0)) for f in (laplace, normal)]))
    assert_same(model, round_trip(path, model, custom=[normal, laplace]))
    renamed = [lambda *given: laplace(*given), lambda *given: normal(*given)]
    assert [x.function for x in jaxhmm.load(path, custom=renamed).emission.parts] == renamed


def test_a_subclass_keeps_all_its_fields(path):
    class Shifted(Exponential):
        inner: e.Emission
        table: np.ndarray
        options: tuple = static()

    model = emitting(Shifted(jnp.zeros(2), e.Poisson([0, 1]), np.array([0.1]), ("a", 2)))
    assert_same(model, round_trip(path, model, custom=Shifted))
    for given, message in ((), "class 'Shifted'"), (Exponential, "had the fields"), (dict, "needs"):
        with pytest.raises(ValueError, match=message):
            jaxhmm.load(path, custom=given)


def test_a_loaded_chain_goes_on_counting(path):
    updated = round_trip(path, MarkovChain.fit(TEXTS[:2], order=3)).update(TEXTS[2:])
    assert_same(updated, MarkovChain.fit(TEXTS, order=3))
