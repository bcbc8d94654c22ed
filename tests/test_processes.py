"""Two real processes, with two devices each, on loopback only."""

import ipaddress
import json
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import jaxhmm
from jaxhmm import HMM, emissions

HERE = Path(__file__).parent
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it inspects sockets through /proc")


def is_loopback(address):
    address = ipaddress.ip_address(address)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def confinement():
    """The collectives bind to the host name's address, so that must be a loopback one."""
    entries = (
        line.partition("#")[0].split() for line in Path("/etc/hosts").read_text().splitlines()
    )
    addresses = [entry[0] for entry in entries if socket.gethostname() in entry[1:]]
    if addresses and all(map(is_loopback, addresses)):
        return []
    setup = 'ip link set lo up && hostname localhost && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c", setup, "-"]
    if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        pytest.skip("the host name is not on loopback, and no network namespace can be made")
    return prefix


def test_two_processes_give_the_model_of_one(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--coordinator 127.0.0.1:{port} --processes 2"
    both = f'for rank in 0 1; do timeout 240 "$0" "$1" {options} --rank $rank >$rank & done; wait'
    environment = {name: x for name, x in os.environ.items() if not name.lower().endswith("_proxy")}
    done = subprocess.run(
        [*confinement(), "sh", "-c", both, sys.executable, HERE / "sharded" / "process.py"],
        cwd=tmp_path,
        env=environment | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"},
        capture_output=True,
        text=True,
    )

    load = runpy.run_path(str(HERE.parent / "examples" / "several_machines.py"))["load"]
    data = list(map(load, range(64)))
    guess = HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], emissions.Gaussian([-1, 1], [4, 4]))
    whole, few = jaxhmm.fit_em(guess, data), jaxhmm.fit_em(guess, data[:8])
    paths = whole.model.viterbi(data).states
    for rank in range(2):
        output = (tmp_path / str(rank)).read_text()
        assert output.endswith("}"), done.stderr
        found = re.search(r"log-likelihood (\S+), means (\S+) (\S+)", output).groups()
        assert_allclose(float(found[0]), whole.log_likelihood, rtol=1e-6)
        assert_allclose(list(map(float, found[1:])), whole.model.emission.means, atol=1e-3)
        assert f"has {sum(path.sum() for path in paths[rank::2])} steps" in output
        report = json.loads(output.splitlines()[-1])
        assert_allclose(report["em"], few.history[:4], rtol=1e-6)
        assert report["exchanges"] == 1 + 4  # the data's summary, and one for each pass
        assert_allclose(report["gradient"], few.model.emission.means, atol=2e-3)
        assert report["addresses"]
        assert all(map(is_loopback, report["addresses"]))
