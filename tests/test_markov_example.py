"""examples/languages.py, run as a user would."""

import re
import sys

import pytest
from test_examples import example  # noqa: F401

# ruff: noqa: F811, RUF001

TRAINING = {
    "de.txt": "Die Straße ist groß.\n\nÜber die Brücke geht der müde Bär.\n",
    "en.TXT": "The street is wide.\nThe tired bear is on the bridge.",
    "notes.md": "not a language",
}
LINES = "die große Brücke\n\nthe bear\nمرحبا بالعالم\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train").mkdir()
    for name, text in TRAINING.items():
        (tmp_path / "train" / name).write_text(text, "utf-8-sig", newline="\r\n")
    return tmp_path / "train"


@pytest.mark.parametrize("source", ["file", "standard input"])
def test_labels_each_line(example, folder, monkeypatch, source):
    path = folder.parent / "lines.txt"
    path.write_text(LINES, "utf-8-sig", newline="\r\n")
    with path.open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        output = example("languages.py", "--reject", folder, *[path] * (source == "file")).out
    languages, _, lines = zip(*(row.split("\t") for row in output.splitlines()), strict=True)
    assert languages == ("de", "?", "en", "?")
    assert list(lines) == LINES.splitlines()


def test_names_what_is_wrong(example, folder):
    lines = folder.parent / "lines.txt"
    lines.write_text(LINES, "utf-16")
    with pytest.raises(SystemExit, match="lines to classify are not UTF-8"):
        example("languages.py", folder, lines)
    (folder / "empty").mkdir()
    with pytest.raises(SystemExit, match="at least two languages"):
        example("languages.py", folder / "empty", lines)
    (folder / "fr.txt").write_text("é", "latin-1")
    with pytest.raises(SystemExit, match=r"fr\.txt is not UTF-8"):
        example("languages.py", folder, lines)


def test_without_arguments(example):
    pytest.importorskip("django")
    output = example("languages.py").out
    named, rejected = (int(a) / int(b) for a, b in re.findall(r"(\d+) of (\d+)", output))
    assert named > 0.95
    assert rejected > 0.9
    # Short runs are left aside: translations quote English, which it has not learnt.
    assert re.findall(r"^(\w\w)\t.{50}", output, re.MULTILINE) == ["de", "fr", "it"]
