"""The fast plans hold where they should, so that falling back does not hide a fault in them."""

import chains
import jax
import numpy as np
import oracles
import pytest

import jaxhmm
from jaxhmm.core import calls
from jaxhmm.core.schedules import plans, threads


@pytest.fixture
def attempts(monkeypatch):
    """Each plan that is tried, and the sequences that it is tried on."""
    tried, attempt = [], threads._attempt

    def record(task, plan, problem, rows, *edges):
        tried.append((plan, rows.tolist()))
        return attempt(task, plan, problem, rows, *edges)

    monkeypatch.setattr(threads, "_attempt", record)
    monkeypatch.setattr(plans.Shape, "small", False)
    return tried


def on_cpu(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return function(*arguments)


@pytest.mark.parametrize("shape", [(1, 9001, 4), (1, 2003, 40), (70, 50, 13)], ids=str)
def test_the_first_plan_holds_for_usual_chains(attempts, shape):
    for kind in "dense", "fitted":
        attempts.clear()
        chains.check_main_operations(on_cpu, chains.problem(kind, 0, *shape), oracles.by_recursion)
        assert [plan.ring.underflows for plan, _ in attempts] == [False, True, True]
        assert all(plan.speculative == (shape[0] == 1) for plan, _ in attempts)


def test_a_small_call_needs_one_program(monkeypatch):
    methods, whole = [], calls._whole
    monkeypatch.setattr(calls, "_whole", lambda *given: methods.append(given[1]) or whole(*given))
    monkeypatch.setattr(threads, "solve", None)
    for kind in "dense", "fitted":
        chains.check_main_operations(
            on_cpu, chains.problem(kind, 0, 1, 2003, 4), oracles.by_recursion
        )
    assert methods == ["first plan"] * 6


def test_only_the_sequence_that_underflows_is_redone(attempts):
    initial, transition, emission, _, _ = chains.problem("fitted", 0, 1, 50, 3)
    emission = emission.repeat(20, 0)
    emission[7, 5] = -np.inf
    on_cpu(jaxhmm.log_likelihood, initial, transition, emission)
    assert [rows for _, rows in attempts] == [list(range(20)), [7]]


def test_only_the_windows_beside_a_broken_seam_are_redone(attempts, monkeypatch):
    initial, _, emission, *rest = chains.problem("dense", 0, 1, 9001, 4)
    emission[:, 4000:4330] = 0  # with no evidence, the chain cannot forget within one margin
    arguments = initial, np.float32(np.log(0.96 * np.eye(4) + 0.01)), 9 * emission, *rest
    solved, solve = [], threads._solve_windows
    monkeypatch.setattr(threads, "_solve_windows", lambda *x: solved.append(x[3].size) or solve(*x))
    chains.check_main_operations(on_cpu, arguments, oracles.by_recursion)
    assert len(attempts) == 3
    assert min(solved) <= 4 < max(solved)


def test_a_sticky_chain_gets_wider_margins(attempts):
    arguments = chains.problem("sticky", 0, 1, 45_000, 5)
    arguments[2][...] *= 9
    on_cpu(jaxhmm.log_likelihood, *arguments)
    first, second = (plan for plan, _ in attempts)
    assert second.run_in > first.run_in > 0
    chains.check_main_operations(on_cpu, arguments, oracles.by_recursion)
