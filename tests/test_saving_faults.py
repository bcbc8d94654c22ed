"""Saves that fail, and files that are damaged, foreign, oversized or at odds with themselves."""

import errno
import io
import json
import os
import pickle
import signal
import stat
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
from saved import record

import jaxhmm
from jaxhmm import MarkovChain, files
from jaxhmm.saving import archive

CHAIN = MarkovChain([0.5, 0.5], [[0, 1], [0.25, 0.75]], symbols="ab")


@pytest.fixture
def path(tmp_path):
    jaxhmm.save(tmp_path / "model", CHAIN)
    return tmp_path / "model"


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_only_the_old_file(path, monkeypatch, step, error):
    def fail(*_):
        raise error

    old = path.read_bytes()
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(type(error)):
        jaxhmm.save(path, MarkovChain(None, [1]))
    assert [x.read_bytes() for x in path.parent.iterdir()] == [old]


KILLED = """
import os, signal, sys
import numpy as np
import jaxhmm

def write_and_die(member, array, *arguments, **options):
    member.write(array.tobytes()[: array.nbytes // 2])
    if array.ndim == 2:
        os.kill(os.getpid(), signal.SIGKILL)

np.lib.format.write_array = write_and_die
jaxhmm.save(sys.argv[1], jaxhmm.MarkovChain(np.eye(300)[0], np.eye(300)))
"""


def test_a_killed_save_leaves_the_old_file_whole(path):
    old = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == old
    (draft,) = path.parent.glob(".model.*.partial")
    assert draft.stat().st_size > 100_000
    jaxhmm.save(path, MarkovChain(None, [1]))
    assert jaxhmm.load(path).order == 0


def test_replacing_keeps_permissions_and_links(path):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o660)
    link.symlink_to(path.name)
    jaxhmm.save(str(link), MarkovChain(None, [1]))
    assert link.is_symlink()
    assert (jaxhmm.load(path).order, stat.S_IMODE(path.stat().st_mode)) == (0, 0o660)


def test_two_writers_do_not_mix(path):
    with files.replacing(path) as first:
        first.write(b"first")
        with files.replacing(path) as second:
            second.write(b"the second")
    assert path.read_bytes() == b"first"


def test_awkward_paths(tmp_path, monkeypatch):
    jaxhmm.save(longest := tmp_path / ("é" * 127), CHAIN)
    os.mkfifo(pipe := tmp_path / "pipe")
    for other in tmp_path, pipe:
        with pytest.raises(OSError, match="a folder, a pipe"):
            jaxhmm.save(other, CHAIN)
        with pytest.raises(ValueError, match="a folder, a pipe"):
            jaxhmm.load(other)
    for call in lambda x: jaxhmm.save(x, CHAIN), jaxhmm.load:
        with pytest.raises(FileNotFoundError, match="absent/model'"):
            call(tmp_path / "absent" / "model")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anything
    with pytest.raises(PermissionError):
        jaxhmm.save(longest, CHAIN)
    assert set(tmp_path.iterdir()) == {longest, pipe}


@pytest.mark.parametrize("stride", [11, pytest.param(1, marks=pytest.mark.slow)])
def test_every_truncation_and_flipped_bit_is_noticed_or_harmless(path, stride):
    whole, again = path.read_bytes(), path.with_name("again")
    for place in range(0, len(whole), stride):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match=r"empty|not a file from|cut short"):
            jaxhmm.load(path)
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        try:
            model = jaxhmm.load(path)
        except ValueError:
            continue
        jaxhmm.save(again, model)  # the bit was in a date, or the like
        assert again.read_bytes() == whole


def written(write, *arguments, **options):
    write(stream := io.BytesIO(), *arguments, **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    "content",
    [pickle.dumps(CHAIN), written(np.savez, a=[1]), written(np.save, [1]), b'{"version": 1}\n'],
    ids=["pickle", "npz", "npy", "text"],
)
def test_foreign_files(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"Cannot load .*model: it is not a file from jaxhmm.save"):
        jaxhmm.load(path)


def repack(path, changes, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()} | changes
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, content in members.items():
            new.writestr(name, content)


def header(shape, descr="<f4"):
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    return written(np.lib.format.write_array_header_1_0, fields)


JSON, ARRAY = archive.DESCRIPTION, "model.initial_logits.npy"
TWICE = json.dumps({"version": 1, "model": [{"array": "model.initial_logits"}] * 2})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({JSON: '{"version": 2, "other": []}'}, "version 2.*Upgrade"),
        ({JSON: '{"version": "1", "model": 0}'}, "must hold a version"),
        ({JSON: "[]"}, "must hold a version"),
        ({JSON: "{"}, "JSON is damaged"),
        ({JSON: "[" * 100_000}, "nested too deeply"),
        ({JSON: '{"version": 1, "model": ' + "[" * 99 + "]" * 99 + "}"}, "nested too deeply"),
        ({JSON: " " * 2_000_000}, "JSON, once parsed.*max_bytes"),
        ({JSON: TWICE}, "used twice"),
        ({ARRAY: header((10**6, 10**6))}, "claims shape"),
        ({ARRAY: header((-1, -2)) + bytes(8)}, "claims shape"),
        ({ARRAY: written(np.save, np.array([print, 1], object))}, "dtype object"),
        ({ARRAY: b"\x93NUMPY\1\0\3\0{(\n"}, "not an array"),
        ({"extra": ""}, "no part of the model"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_files_that_claim_too_much(path, changes, message):
    repack(path, changes)
    tracemalloc.start()
    with pytest.raises(ValueError, match=message):
        jaxhmm.load(path, max_bytes=10**7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


def test_limits(path):
    whole = path.read_bytes()
    assert jaxhmm.load(path, max_bytes=len(whole)).symbols == ("a", "b")
    with pytest.raises(ValueError, match=f"{len(whole):,} bytes, but max_bytes is 100"):
        jaxhmm.load(path, max_bytes=100)
    os.truncate(path, 5 << 30)  # a hole, which takes no room
    with pytest.raises(ValueError, match="max_bytes is 4,294,967,296"):
        jaxhmm.load(path)
    sizes = whole.rindex(b"PK\1\2") + 20
    path.write_bytes(whole[:sizes] + b"\0\0\0\x7f" * 2 + whole[sizes + 8 :])
    with pytest.raises(ValueError, match="claim more than it holds"):
        jaxhmm.load(path)
    path.write_bytes(whole)
    repack(path, {ARRAY: header((10**6,)) + bytes(4 * 10**6)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        jaxhmm.load(path)
    jaxhmm.save(path, MarkovChain.fit("ab", order=32))
    with pytest.raises(ValueError, match="its tables would take"):
        jaxhmm.load(path, max_bytes=10_000)


def opened(name):
    return archive.read(record.FOLDER / f"{name}.v1.npz", 10**6)


def edited(tree, place, change):
    if not place:
        return change(tree) if callable(change) else change
    key, copy = int(place[0]) if isinstance(tree, list) else place[0], tree.copy()
    copy[key] = edited(tree[key], place[1:], change)
    return copy


def put(index, value):
    def change(array):
        array = array.astype(np.result_type(array, np.min_scalar_type(value)))
        array[index] = value
        return array

    return change


def without_a_context(counts):
    """No sequence begins with "a" any longer, but "a hat" still begins one."""
    kept = (counts["grams"][1] != counts["grams"].max()) | (counts["grams"][0] != 2)
    return counts | {key: counts[key][..., kept] for key in ("grams", "times")}


@pytest.mark.parametrize(
    ("name", "place", "change", "message"),
    [
        ("columns", "kind", "os.system", "kind 'os.system' is unknown"),
        ("columns", "emission", lambda x: x | {"__class__": 1}, "unknown keys"),
        ("columns", "emission", {"kind": "matrix", "order": 1}, "does not belong"),
        ("columns", "states", ["a", "a"], "distinct"),
        ("columns", "initial_logits", put(0, -np.inf), "all zeros"),
        ("columns", "transition_logits", put(slice(1, 3), -np.inf), "neither move nor end"),
        ("columns", "dynamics.targets", put(0, 2), r"targets\[0\] is 2"),
        ("columns", "dynamics.targets", put(0, -1), "is -1"),
        ("columns", "dynamics.targets", put(1, 0), "listed twice"),
        ("columns", "dynamics.num_states", 2**31 - 1, "the dynamics have 2147483647"),
        ("columns", "emission.parts.0.log_rates", put(1, np.inf), "parts.0.log_rates.* is inf"),
        ("columns", "emission.names.1", "poisson", "names must be distinct"),
        ("regressions", "emission.parts.0.spread", put(0, 0), "positive"),
        ("regressions", "final_logits", np.zeros(2, "f4"), "cannot have an end"),
        ("durations", "transition_logits", put(0, 0), "move to itself"),
        ("durations", "emission.unseen", False, "a column for each symbol"),
        ("durations", "emission.missing", ["to"], "both symbols and missing"),
        ("own_code", "emission.parts.0.layout", [1, 0], "layout"),
        ("mixed_classifier", "models.2.dynamics.order", 10**9, "1..64"),
        ("mixed_classifier", "models.2.dynamics.order", 40, "expanded states"),
        ("languages", "tally.counts.0.grams", put((1, 0), 200), "grams.* is 200"),
        ("languages", "tally.counts.0.grams", lambda x: x[:, ::-1], "in order"),
        ("languages", "tally.counts.0.grams", lambda x: x[::-1], "past the start"),
        ("languages", "tally.counts.0.times", put(0, 0), "from 1 to"),
        ("languages", "tally.smoothings.0.discount", 2, "discount <= 1"),
        ("words", "tally.counts.0", without_a_context, "context never occurred"),
        ("words", "tally.smoothings.0.pseudocount", -1, "smoothing is -1"),
    ],
)
def test_files_at_odds_with_themselves(path, name, place, change, message):
    archive.write(path, edited(opened(name), place.split("."), change))
    with pytest.raises(ValueError, match=message):
        jaxhmm.load(path, custom=record.CUSTOM.get(name, ()))


def nodes(tree, place=()):
    yield place, tree
    if isinstance(tree, dict | list):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from nodes(child, (*place, key))


@pytest.mark.parametrize("name", [name for name in record.MODELS if name != "own_code"])
def test_no_array_can_change_its_shape_or_dtype_alone(path, name, x64):
    model, loaded = opened(name), []
    for place, array in nodes(model):
        if isinstance(array, np.ndarray):
            other = np.int32 if array.dtype.kind == "f" else np.float32
            for wrong in array[..., :-1], array[..., None], np.ones_like(array, other):
                archive.write(path, edited(model, place, wrong))
                try:
                    loaded.append((place, wrong.shape, jaxhmm.load(path)))
                except ValueError:
                    continue
    # Nothing else says how long a visit can last.
    assert [x[:2] for x in loaded] == [(("dynamics", "logits"), (2, 2))] * (name == "durations")


@pytest.mark.slow
@pytest.mark.parametrize("name", record.MODELS)
def test_junk_in_any_place_gives_a_model_or_a_value_error(path, name, x64):
    model, refused, tried = opened(name), 0, 0
    junk = None, -1, 10**30, 0.5, "x", [], [[]], {}, {"dict": 1}, {"date": 1}, np.zeros((), "f4")
    for place, _ in nodes(model):
        for value in junk:
            archive.write(path, edited(model, place, value))
            tried += 1
            try:
                jaxhmm.load(path, custom=record.CUSTOM.get(name, ()))
            except ValueError:
                refused += 1
    assert refused > 0.7 * tried
