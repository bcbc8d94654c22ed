"""The examples and the code in the docs, run as a user would."""

import gzip
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

ROOT = Path(__file__).parent.parent
PAGES = [
    p
    for p in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in p.read_text("utf-8")
]


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr()

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_docs(page, capsys):
    """A comment after a `print` is what it prints."""
    code = "".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    exec(code, {"__name__": __name__})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


def test_casino(example):
    lines = dict(re.findall(r"^(true die|decoded) +(\w+)", example("casino.py").out, re.MULTILINE))
    assert np.mean([a == b for a, b in zip(*lines.values(), strict=True)]) > 0.6


OUTSIDE, ISLAND = "ATTTAAATCATTAGA" * 20, "CG" * 100
RECORDS = {
    "one some description": OUTSIDE + ISLAND + OUTSIDE,
    "empty": "",
    "gapped": "N" * 500 + OUTSIDE + "n" * 3000 + OUTSIDE + ISLAND[:100] + "NR" + ISLAND[100:],
}


@pytest.mark.parametrize("form", ["plain", "gzipped", "lower case", "windows"])
def test_cpg_islands(example, tmp_path, form):
    text = "".join(
        f">{name}\n"
        + re.sub("(.{60})", "\\1\n", bases.lower() if "lower" in form else bases)
        + "\n\n"
        for name, bases in RECORDS.items()
    )
    raw = text.replace("\n", "\r\n").encode("utf-8-sig") if form == "windows" else text.encode()
    path = tmp_path / ("in.fa.gz" if form == "gzipped" else "in.fa")
    path.write_bytes(gzip.compress(raw) if form == "gzipped" else raw)
    rows = [line.split("\t") for line in example("cpg_islands.py", path).out.splitlines()]
    assert [name for name, _, _ in rows] == ["one", "gapped"]
    # An island may take in the "AGA" before the planted run.
    assert_allclose([list(map(int, row[1:])) for row in rows], [[300, 500], [4100, 4302]], atol=3)


@pytest.mark.parametrize(
    ("text", "message"), [("ACGT\n", "no FASTA record"), (">protein\nMEEPQ\n", "protein.*'E'")]
)
def test_cpg_islands_refuses_other_files(example, tmp_path, text, message):
    (tmp_path / "in.fa").write_text(text)
    with pytest.raises(SystemExit, match=message):
        example("cpg_islands.py", tmp_path / "in.fa")


@pytest.mark.parametrize(
    ("name", "model", "scores", "islands"),
    [
        ("lambda_NC_001416.fa", "gc", [-66925.277634], None),
        ("ecoli536_NC_008253.fa.gz", "gc", [-6852315.5057, -6867064.1237], None),
        ("human_hg38_chr16_softmasked.fa.gz", "cpg", [-282068.2559, -282352.8525], 39),
        ("human_hg19_chr3_42M-44M.fa.gz", "cpg", [-2691385.9328, -2691690.1070], 50),
    ],
)
def test_genomes(example, public_data, name, model, scores, islands):
    """The log-likelihood and the Viterbi score, as hmmlearn 0.3.3 computes them in float64."""
    bed, summary = example("cpg_islands.py", "--model", model, public_data / "genomes" / name)
    found = [float(score) for score in re.findall(r" (-\d+\.\d+)", summary)]
    assert_allclose(found[: len(scores)], scores, rtol=1e-6)
    assert islands in (None, len(bed.splitlines()))


def test_regimes(example):
    """US output grew more steadily from 1984 until the crisis of 2008."""
    assert re.search(r"1984Q\d to \d+Q\d: state 1", example("regimes.py").out)


def test_regimes_in_a_file(example, tmp_path):
    values = np.random.default_rng(0).normal(size=60) + 9 * (np.arange(60) >= 20)
    rows = [f"{day};{x:.3f}".replace(".", ",") for day, x in enumerate(values)]
    rows[5] = "5;"
    path = tmp_path / "in.csv"
    path.write_bytes("\r\n".join(["Day; Level", *rows, ";", ""]).encode("utf-8-sig"))
    options = "regimes.py", path, "--column", "level", "--separator", ";"
    found = example(*options, "--decimal", ",").out.splitlines()[-2:]
    assert found == ["line 2 to line 21: state 0", "line 22 to line 61: state 1"]
    with pytest.raises(SystemExit, match="line 2 holds '0,126'"):
        example(*options)


def test_optax_loop(example):
    *_, means, stays = example("optax_loop.py").out.splitlines()
    assert_allclose(np.float64(means.split()[1:]), [0, 3, 6], atol=0.05)
    assert_allclose(np.float64(stays.split()[1:]), [0.9, 0.95, 1], atol=0.011)


def test_tagger(example, tmp_path, monkeypatch):
    rows = ["the\tDET", "{}\tNOUN", "is\tAUX", "{}ing\tVERB", ""]
    pairs = zip(["dog", "cat", "cow", "hen"], ["runn", "sitt", "eat", "sing"], strict=True)
    text = "\r\n".join("\r\n".join(rows).format(*pair) for pair in pairs)
    (tmp_path / "train.tsv").write_bytes(text.encode("utf-8-sig"))
    monkeypatch.setattr(sys, "stdin", ["The yak is grazing\n", "\n", "dozing\n"])
    first, blank, _ = example("tagger.py", tmp_path / "train.tsv").out.splitlines()
    assert (first, blank) == ("The/DET yak/NOUN is/AUX grazing/VERB", "")
    (tmp_path / "train.tsv").write_text("the\tDET\ndog NOUN\n")
    with pytest.raises(SystemExit, match="line 2"):
        example("tagger.py", tmp_path / "train.tsv")


@pytest.mark.slow
def test_tagger_on_a_treebank(example, public_data):
    """NLTK's TnT tags 92.4% rightly."""
    files = (public_data / "pos_ewt" / name for name in ("train.tsv", "test.tsv"))
    assert float(example("tagger.py", *files).out.split("%")[0]) > 92.4


def test_neural_crf(example):
    assert float(example("neural_crf.py").out.split()[-1].rstrip("%")) > 85
