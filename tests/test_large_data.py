"""Very long sequences, streams, memory maps and checkpoints."""

import subprocess
import sys
import tracemalloc
from functools import partial

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm
from jaxhmm import HMM, Prior, Stream, limits, transitions
from jaxhmm.core.schedules import plans
from jaxhmm.emissions import Categorical, Gaussian, LinearRegression
from jaxhmm.fitting import loop, streams
from jaxhmm.fitting.objective import Objective

RNG = np.random.default_rng(0)
SEQUENCES = [RNG.normal(3 * (np.arange(n) // 10 % 2)) for n in RNG.integers(33, 64, 12)]
GUESS = HMM([0.5, 0.5], transitions.sticky(2), Gaussian([-1, 1], [4, 4]))


def assert_close(a, b, rtol=1e-5, atol=1e-5):
    jax.tree.map(partial(assert_allclose, rtol=rtol, atol=atol), a, b)


@pytest.fixture
def all_are_long(monkeypatch):
    """Small inputs take the paths of very long ones. The shapes here occur in no other test."""
    monkeypatch.setattr(plans, "LARGEST_TABLE", 0)
    monkeypatch.setattr(plans, "WORTH_SHARING", 0)  # no long sequence counts as a small problem
    monkeypatch.setattr(plans, "CACHED_TILE", 11 * 37)


def never_forgetting():
    moves = transitions.left_to_right(11, 0.95)
    model = HMM(np.full(11, 1 / 11), moves, Gaussian(np.arange(11), np.ones(11)))
    x = np.random.default_rng(1).normal(np.arange(203) / 20, 1, (3, 203)).astype(np.float32)
    return model, x, np.array([203, 74, 0])


@pytest.mark.parametrize(
    "name", ["viterbi", "expected_counts", pytest.param("forward", marks=pytest.mark.slow)]
)
def test_windows_in_turn_equal_the_scan(all_are_long, name):
    model, *data = never_forgetting()
    method = getattr(model, name)
    assert_close(method(*data), method(*data, method="scan"), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_derivatives_of_long_sequences(all_are_long, monkeypatch, transform):
    model, x, lengths = never_forgetting()

    def along(step):
        moved = jax.tree.map(lambda w: w + step * np.cos(np.arange(w.size)).reshape(w.shape), model)
        return moved.log_likelihood(x, lengths) @ np.arange(1.0, 4)

    def derivatives():
        of_data = jax.grad(lambda x: model.log_likelihood(x, lengths).sum())
        return transform(lambda x: (jax.grad(along)(0.0), jax.hessian(along)(0.0), of_data(x)))(x)

    found, statistics = derivatives(), jaxhmm.e_step(model, x[0])
    monkeypatch.undo()
    assert_close(found, derivatives(), rtol=1e-3, atol=1e-4)
    assert_close(statistics, jaxhmm.e_step(model, x[0], method="scan"), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["viterbi", "likelihood", "gradient"])
def test_a_long_sequence_is_never_held_as_a_table(way):
    steps, size = 100_000_000, 16
    model = HMM(
        np.full(size, 1 / size), transitions.sticky(size), Categorical(np.full((size, 4), 0.25))
    )
    function = {"viterbi": HMM.viterbi, "likelihood": HMM.log_likelihood}.get(
        way, jax.grad(HMM.log_likelihood)
    )
    program = jax.jit(function).lower(model, jax.ShapeDtypeStruct((steps,), np.uint8)).compile()
    assert program.memory_analysis().temp_size_in_bytes < steps * (16 if way == "viterbi" else 2)


def test_a_result_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "result_bytes", 1000)
    x = np.zeros(200)
    with pytest.raises(ValueError, match=r"1.49e-06 GiB.*result_bytes.*OnlineViterbi"):
        GUESS.posterior([x[:100], x[100:]])
    with pytest.raises(ValueError, match="result_bytes"):
        jaxhmm.top_paths(np.zeros(2), np.zeros((2, 2)), np.zeros((200, 2)), k=2)
    assert GUESS.viterbi(x).states.shape == (200,)


def test_conversion_in_blocks():
    x = RNG.integers(4, size=(3 << 19) + 5)
    letters = Categorical(np.full((1, 4), 0.25), symbols="ACGT")
    assert_array_equal(letters.encode(x), x)
    assert_array_equal(letters.encode(np.frombuffer(b"ACGT", "S1")[x].tobytes().decode()), x)
    assert_array_equal(GUESS.emission.encode(x.reshape(-1, 1)), x[:, None])


@pytest.mark.parametrize(
    "way", [jaxhmm.fit_em, pytest.param(jaxhmm.fit_gradient, marks=pytest.mark.slow)]
)
def test_a_stream_gives_the_same_model(way):
    weights = np.arange(12) / 4
    parts = [{"data": SEQUENCES[i : i + 4], "weights": weights[i : i + 4]} for i in (0, 4, 8)]
    right = way(GUESS, SEQUENCES, weights=weights, max_steps=6)
    for source in [*parts, [[]]], lambda: iter(parts):
        found = way(GUESS, Stream(source), max_steps=6)
        assert_close(found.model, right.model, atol=1e-3)
        assert_allclose([found.bic, *found.history], [right.bic, *right.history], rtol=1e-5)


@pytest.mark.slow
def test_minibatches_from_a_stream():
    stream = Stream([SEQUENCES[:6], SEQUENCES[6:]])
    adam = optax.adam(optax.cosine_decay_schedule(0.2, 300))
    found = jaxhmm.fit_gradient(GUESS, stream, adam, batch_size=3, max_steps=300)
    assert_allclose(found.log_likelihood, jaxhmm.fit_em(GUESS, SEQUENCES).log_likelihood, atol=0.5)
    with pytest.raises(ValueError, match="Leave `optimizer` out"):
        jaxhmm.fit_gradient(GUESS, stream, optax.lbfgs())


@pytest.mark.slow
def test_a_memory_map_is_read_in_parts(tmp_path, monkeypatch):
    inputs, lengths = RNG.normal(size=(4096, 256)), RNG.integers(200, 257, 4096)
    np.save(tmp_path / "x.npy", inputs + RNG.normal(size=inputs.shape) + 3 * (np.arange(256) > 99))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    guess = HMM([0.5, 0.5], transitions.sticky(2), LinearRegression([0, 1], [[0], [0]], [4, 4]))
    fit = partial(jaxhmm.fit_em, guess, lengths=lengths, inputs=inputs, max_steps=3)
    right = fit(np.array(x))
    monkeypatch.setattr(streams, "MAPPED_BYTES", x.nbytes // 32)
    fit(x)
    tracemalloc.start()
    found, peak = fit(x), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3
    assert_allclose(found.history, right.history, rtol=1e-6)
    assert_allclose(found.model.emission.intercepts, right.model.emission.intercepts, atol=1e-4)


def test_a_stream_is_read_once_before_the_first_step():
    passes = []
    jaxhmm.fit_em(GUESS, Stream(lambda: passes.append(1) or [SEQUENCES]), max_steps=2)
    assert len(passes) == 1 + 3


@pytest.mark.parametrize(
    "call",
    [
        partial(jaxhmm.fit, num_states=2),
        partial(jaxhmm.compare_states, num_states=[2]),
        partial(jaxhmm.fit_labelled, labels=[]),
        partial(jaxhmm.e_step, GUESS),
        GUESS.viterbi,
    ],
)
def test_a_stream_is_never_loaded_whole(call):
    with pytest.raises(TypeError, match="takes no Stream"):
        call(Stream(SEQUENCES))


def test_bad_streams():
    once = iter([SEQUENCES])
    with pytest.raises(TypeError, match="only once"):
        Stream(once)
    with pytest.raises(ValueError, match=r"every pass|no parts"):
        jaxhmm.fit_em(GUESS, Stream(lambda: once))
    with pytest.raises(ValueError, match=r"In part 1 .*data\[2\] is inf"):
        jaxhmm.fit_em(GUESS, Stream([[0.0, 1], [0, 1, np.inf]]))
    with pytest.raises(ValueError, match="give weights in each part"):
        jaxhmm.fit_em(GUESS, Stream([[0.0, 1]]), weights=[1])


WAYS = {
    "em": ("em_step", jaxhmm.fit_em),
    "lbfgs": ("gradient", jaxhmm.fit_gradient),
    "minibatches": (
        "gradient",
        partial(
            jaxhmm.fit_gradient, optimizer=optax.noisy_sgd(0.3, key=0), batch_size=5, max_steps=30
        ),
    ),
}


@pytest.mark.parametrize(
    "way", ["em", *(pytest.param(x, marks=pytest.mark.slow) for x in ("lbfgs", "minibatches"))]
)
def test_a_fit_that_dies_at_any_step_goes_on_to_the_same_result(way, tmp_path, monkeypatch):
    name, fit = WAYS[way]
    right, original = fit(GUESS, SEQUENCES), getattr(Objective, name)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    for life in range(1, 1000):
        calls = iter(range(life))

        def mortal(*arguments, calls=calls):
            if next(calls, None) is None:
                raise MemoryError
            return original(*arguments)

        monkeypatch.setattr(Objective, name, mortal)
        try:
            found = fit(GUESS, SEQUENCES, checkpoint=tmp_path / "fit")
            break
        except MemoryError:
            continue
    assert 3 < life < len(right.history) + 8
    assert found.stop == right.stop
    assert_array_equal(found.history, right.history)
    jax.tree.map(assert_array_equal, found.model, right.model)


def test_a_checkpoint_of_something_else_is_left_alone(tmp_path):
    path = tmp_path / "fit"
    jaxhmm.fit_em(GUESS, SEQUENCES, checkpoint=path, max_steps=2)
    with pytest.raises(ValueError, match="another model, data, option or method"):
        jaxhmm.fit_em(GUESS, [x + 1 for x in SEQUENCES], checkpoint=path)
    for content in path.read_bytes()[:200], b"notes", b"":
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a checkpoint"):
            jaxhmm.fit_em(GUESS, SEQUENCES, checkpoint=path)
        assert path.read_bytes() == content


ALIKE = HMM([0.5, 0.5], np.full((2, 2), 0.5), Gaussian([0, 0], [4, 4]))
TWICE = [SEQUENCES[0], SEQUENCES[0][::-1]]


@pytest.mark.parametrize(
    ("option", "first", "second"),
    [
        ("frozen", {"emission.means": [True, False]}, {"emission.means": [False, True]}),
        ("floor", 0.1, 1),
        ("weights", [1, 2], [2, 1]),
        ("data", TWICE, [np.sort(x) for x in TWICE]),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("prior", Prior(initial=[1, 9]), Prior(initial=[9, 1])),
                ("labels", *([[k] * len(x) for x in TWICE] for k in (0, 1))),
                ("stationary", False, True),
            ]
        ),
    ],
)
def test_a_checkpoint_knows_options_that_start_from_the_same_score(option, first, second, tmp_path):
    def fit(value, **options):
        return jaxhmm.fit_em(ALIKE, **{"data": TWICE, option: value}, tol=0, **options)

    begun = fit(first, checkpoint=tmp_path / "fit", max_steps=1)
    assert_allclose(fit(second, max_steps=0).history, begun.history[0], rtol=1e-6)
    with pytest.raises(ValueError, match="another model, data, option or method"):
        fit(second, checkpoint=tmp_path / "fit")
    assert_array_equal(
        fit(first, checkpoint=tmp_path / "fit", max_steps=2).history,
        fit(first, max_steps=2).history,
    )


KILLED = """
import os, signal, sys, threading
import numpy as np
import jaxhmm
from jaxhmm.fitting import loop

loop.CHECKPOINT_SECONDS = 0
x = np.random.default_rng(0).normal(size=500)
guess = jaxhmm.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], jaxhmm.emissions.Gaussian([0, 1], [1, 1]))
jaxhmm.fit_em(guess, x, max_steps=1)
if float(sys.argv[2]):
    threading.Timer(float(sys.argv[2]), os.kill, (os.getpid(), signal.SIGKILL)).start()
result = jaxhmm.fit_em(guess, x, checkpoint=sys.argv[1], max_steps=1500, tol=0)
print(result.history.tobytes().hex(), result.model.emission.means.tolist())
"""


@pytest.mark.slow
def test_a_process_that_is_killed(tmp_path):
    def run(name, seconds):
        command = [sys.executable, "-c", KILLED, tmp_path / name, str(seconds)]
        return subprocess.run(command, capture_output=True, text=True)

    assert [run("killed", seconds).returncode for seconds in (0.05, 0.11, 0.17)] == [-9] * 3
    assert (tmp_path / "killed").exists()
    assert run("killed", 0).stdout == run("whole", 0).stdout != ""
