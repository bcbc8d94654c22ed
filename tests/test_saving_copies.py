"""Models pickle and deep-copy, as multiprocessing needs."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from saved import record
from saved.record import TEXTS
from test_saving import MODELS, assert_same

import jaxhmm

PICKLABLE = [name for name in MODELS if name != "network"]  # JAX cannot pickle its jnp.tanh


@pytest.mark.parametrize("name", PICKLABLE)
def test_every_model_pickles_and_copies(name):
    model = MODELS[name]()
    assert_same(model, copy.deepcopy(model))
    assert_same(model, pickle.loads(pickle.dumps(model)))


def use_all(models, path):
    """Runs in both processes."""
    found = {}
    for name, model in models.items():
        model = model.model if isinstance(model, jaxhmm.Fit) else model
        jaxhmm.save(path, model)
        data = record.MODELS[name][1] if name in record.MODELS else None
        found[name] = path.read_bytes(), data and record.score(model, data)
        if name == "languages":
            found[name] += model.predict(TEXTS, reject=True), model.models[0].counts
    return found, models


@pytest.mark.slow
def test_models_pickle_into_a_process_with_another_hash_seed(tmp_path, monkeypatch):
    path = tmp_path / "model"
    fresh, used = ({name: MODELS[name]() for name in PICKLABLE} for _ in range(2))
    fresh["fit"] = used["fit"] = jaxhmm.fit_em(MODELS["poisson"](), [1, 2, 19, 14], max_steps=2)
    right, _ = use_all(used, path)
    assert use_all(copy.deepcopy(used), path)[0] == right
    monkeypatch.setenv("PYTHONHASHSEED", "12345")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(hash, "text").result() != hash("text")
        for models in fresh, used:
            found, returned = pool.submit(use_all, models, path).result()
            assert found == right
            assert_same(list(models.values()), list(returned.values()))


def test_used_models_and_fits_pickle_and_copy():
    for name in "durations", "mixed_classifier", "languages":
        build, data = record.MODELS[name]
        score = record.score(model := build(), data)
        fit = jaxhmm.Fit(model, -1.5, np.arange(3.0), "converged", 4, 9, ("note",), None)
        for twin in copy.deepcopy(fit), pickle.loads(pickle.dumps(fit)):
            assert_same(fit, twin)
            assert_array_equal(record.score(twin.model, data), score)


def test_unpickling_never_rounds_a_float64_model():
    with jax.enable_x64():
        pickled = pickle.dumps(jaxhmm.HMM([1], [[1]], jaxhmm.emissions.Gaussian([0.1], [1])))
    model = pickle.loads(pickled)
    assert float(np.asarray(model.emission.means)[0]) == 0.1
    with pytest.raises(ValueError, match="64-bit mode"):
        model.viterbi([0.0])
