import os
from functools import cache, partial
from pathlib import Path

import jax
import pytest

from jaxhmm.core.schedules import plans

jax.config.update("jax_numpy_rank_promotion", "raise")
pytest.register_assert_rewrite("chains")

SLOW_SCHEDULES = "parallel", "cut-jit", "accelerator"
SCHEDULES = ["scan", "auto", "jit", "cut"]
SCHEDULES += [pytest.param(name, marks=pytest.mark.slow) for name in SLOW_SCHEDULES]


@cache
def jitted(function, method):
    return jax.jit(partial(function, method=method))


class Schedule:
    """Calls a core function or a model's method on one schedule."""

    def __init__(self, name):
        self.method = name if name in ("scan", "parallel") else "auto"
        self.traced = name in ("jit", "cut-jit", "accelerator")

    def __call__(self, function, *arguments):
        if self.traced:
            return jitted(function, self.method)(*arguments)
        return function(*arguments, method=self.method)


@pytest.fixture(scope="module", params=SCHEDULES)
def run(request):
    """Every schedule. "cut" shrinks the plans, so that small inputs get windows and tiles."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param.startswith("cut"):
            patch.setattr(plans, "SHORTEST_MARGIN", 12)
            patch.setattr(plans, "WORTH_PLANNING", 0)
            patch.setattr(plans, "WORTH_SHARING", 0)
            patch.setattr(plans, "CACHED_TILE", 0)
            patch.setattr(plans, "_ideal_lanes", lambda task, states: 16)
        if request.param == "accelerator":
            patch.setattr(plans, "for_cpu", lambda *given: plans.for_accelerator(*given[:2]))
        yield Schedule(request.param)
    jitted.cache_clear()
    jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def public_data():
    if "JAXHMM_DATA" not in os.environ:
        pytest.skip("set JAXHMM_DATA to the folder of public data sets")
    return Path(os.environ["JAXHMM_DATA"])


@pytest.fixture
def compilations():
    events = []

    def record(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)
