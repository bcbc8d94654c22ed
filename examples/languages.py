"""Learn languages from a folder of text, and name the language of each line of a file.

    python examples/languages.py FOLDER lines.txt
    echo "Wo ist der Bahnhof?" | python examples/languages.py FOLDER

FOLDER has a UTF-8 file for each language, such as `de.txt`. Each line comes back after its language
and that language's probability. With no arguments it learns from the translations that Django
ships, which needs the `examples` extra, and shows how well it does on some that it held back.
"""

import argparse
import ast
import re
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from jaxhmm import MarkovClassifier

LOCALES = ["cs", "de", "el", "es", "fi", "fr", "it", "ja", "nl", "pl", "pt", "ru", "sv", "tr"]
LINES_AT_ONCE = 10_000


def train(corpora: dict[str, list[str]]) -> MarkovClassifier:
    """The priors are equal, since a file's size says nothing of how common its language is."""
    texts = [text for lines in corpora.values() for text in lines]
    labels = [language for language, lines in corpora.items() for _ in lines]
    return MarkovClassifier.fit(texts, labels, priors=dict.fromkeys(corpora, 1 / len(corpora)))


def read_folder(folder: Path) -> dict[str, list[str]]:
    corpora: dict[str, list[str]] = {}
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() == ".txt" and not file.name.startswith("."):
            try:
                corpora.setdefault(file.stem, []).extend(file.read_text("utf-8-sig").split("\n"))
            except UnicodeDecodeError as error:
                raise ValueError(f"{file} is not UTF-8: {error}") from None
    if len(corpora) < 2:
        raise ValueError(f"{folder} needs a .txt file for each of at least two languages")
    return corpora


def label_lines(
    classifier: MarkovClassifier, lines: Iterable[str], at_once: int, reject: bool
) -> None:
    """A line that is blank, or that is rejected, has the language `?`."""
    while batch := [line.rstrip("\n") for line in islice(lines, at_once)]:
        languages = classifier.predict(batch, reject=reject)
        probs = classifier.predict_proba(batch).max(-1)
        for line, language, prob in zip(batch, languages, probs, strict=True):
            print(f"{language}\t{prob:.3f}" if language and line.strip() else "?\t", line, sep="\t")


def django_messages(locale: str) -> list[str]:
    """The longer translations into one language, without their placeholders and markup."""
    django = find_spec("django")
    if django is None or django.origin is None:
        raise ValueError('give a folder, or install Django for its text: pip install ".[examples]"')
    messages = set()
    for catalogue in Path(django.origin).parent.glob(f"**/locale/{locale}/LC_MESSAGES/*.po"):
        _header, *entries = re.findall(
            r'^msgstr\S* ((?:".*"\n)+)', catalogue.read_text("utf-8"), re.M
        )
        for entry in entries:
            messages.add(re.sub(r"%(\(\w+\))?\w|\{\w*\}|<.*?>", "", ast.literal_eval(f"({entry})")))
    return sorted(message for message in messages if len(message) >= 20)


def demonstrate() -> None:
    messages = {locale: django_messages(locale) for locale in LOCALES}
    held_back = {locale: texts[::10] for locale, texts in messages.items()}
    classifier = train({x: sorted(set(messages[x]) - set(held_back[x])) for x in LOCALES})
    right = sum(classifier.predict(texts).count(locale) for locale, texts in held_back.items())
    print(f"{right} of {sum(map(len, held_back.values()))} held-back messages are named right.\n")

    mixed = " ".join(max(held_back[locale], key=len) for locale in ("de", "fr", "it"))
    print("Three of them, joined and cut apart again:")
    for start, end, language in classifier.segment(mixed):
        print(language, mixed[start:end], sep="\t")

    strangers = django_messages("hu")
    rejected = classifier.predict(strangers, reject=True).count(None)
    print(f"\nIt has seen no Hungarian, and rejects {rejected} of {len(strangers)} messages in it.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Name the language of each line.")
    parser.add_argument("folder", nargs="?", type=Path, help="a .txt file for each language")
    parser.add_argument("lines", nargs="?", default="-", help="a UTF-8 file, or standard input")
    parser.add_argument("--reject", action="store_true", help="answer ? if no language fits")
    options = parser.parse_args()
    sys.stdout.reconfigure(encoding="utf-8")
    try:
        if options.folder is None:
            return demonstrate()
        source = sys.stdin.fileno() if options.lines == "-" else options.lines
        with open(source, encoding="utf-8-sig", closefd=options.lines != "-") as lines:
            classifier = train(read_folder(options.folder))
            label_lines(classifier, lines, 1 if lines.isatty() else LINES_AT_ONCE, options.reject)
    except UnicodeDecodeError as error:
        sys.exit(f"The lines to classify are not UTF-8: {error}")
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
