"""Decode E. coli, from a string in memory to a path, beside hmmlearn's public call."""

import gzip
from pathlib import Path

import numpy as np
from Bio import SeqIO
from hmmlearn.hmm import CategoricalHMM
from judging import race, timed

from jaxhmm import HMM, emissions


def report(data: Path) -> None:
    with gzip.open(data / "genomes" / "ecoli536_NC_008253.fa.gz", "rt") as text:
        genome = str(SeqIO.read(text, "fasta").seq)
    initial, transition = np.full(2, 0.5), np.array([[0.999, 0.001], [0.001, 0.999]])
    probs = np.array([[0.3, 0.2, 0.2, 0.3], [0.2, 0.3, 0.3, 0.2]])
    ours, theirs = (
        HMM(initial, transition, emissions.Categorical(probs, symbols="ACGT")),
        CategoricalHMM(2),
    )
    theirs.startprob_, theirs.transmat_, theirs.emissionprob_ = initial, transition, probs

    def encode() -> np.ndarray:
        return np.frombuffer(genome.encode().translate(bytes.maketrans(b"ACGT", b"\0\1\2\3")), "u1")

    calls = {
        "jaxhmm": lambda: ours.viterbi(genome),
        "hmmlearn": lambda: theirs.decode(encode()[:, None]),
    }
    first, path = timed(calls["jaxhmm"])
    states = np.asarray(path.states)
    score = np.log(np.r_[0.5, transition[states[:-1], states[1:]], probs[states, encode()]]).sum()
    np.testing.assert_allclose(score, calls["hmmlearn"]()[0], rtol=1e-7)
    seconds = race(calls)
    print(
        f"\nE. coli, {len(genome):,} bases: jaxhmm {seconds['jaxhmm'] * 1e3:.0f} ms "
        f"(first call {first:.2f} s), hmmlearn {seconds['hmmlearn'] * 1e3:.0f} ms: "
        f"{seconds['hmmlearn'] / seconds['jaxhmm']:.1f}x"
    )
