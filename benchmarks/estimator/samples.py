"""Samples of what the recordings lack: code, data and other languages.

They come from the pinned version of Django and a seeded generator, so they are the same on every machine.
"""

import base64
import gettext
import json
import random
import re
import string
import uuid
from collections.abc import Callable, Iterator
from importlib.metadata import distribution
from pathlib import Path

_LANGUAGES = {
    "Other Latin-script languages": "de es fr pt it nl pl tr id fi vi",
    "Other scripts": "zh_Hans zh_Hant ja ko ru uk bg el he ar fa hi bn ta te kn ml pa th my km ka hy",
}
_SAMPLE_CHARACTERS = 1200
_SAMPLES_PER_LANGUAGE = 10


def read_source_files() -> list[str]:
    return [path.read_text(encoding="utf-8") for path in _list_files("**/*.py")]


def load_samples(source_files: list[str]) -> dict[str, list[str]]:
    code = "".join(source_files)
    prose = " ".join(" ".join(re.findall(r'"""(.*?)"""', code, re.DOTALL)).split())
    samples = {
        "Python": _split_samples(code, 80),
        "English": _split_samples(prose, 60),
        "Generated data": list(_generate_data(sorted(set(re.findall(r"\b[a-z]+\b", prose))))),
    }
    for group, languages in _LANGUAGES.items():
        texts = map(_read_translations, languages.split())
        samples[group] = [sample for text in texts for sample in _split_samples(text, _SAMPLES_PER_LANGUAGE)]
    return samples


def _list_files(pattern: str) -> list[Path]:
    paths = Path(str(distribution("django").locate_file("django"))).glob(pattern)
    return sorted(paths, key=lambda path: path.parts)


def _split_samples(text: str, max_count: int) -> list[str]:
    step = max(len(text) // max_count, _SAMPLE_CHARACTERS)
    return [text[start : start + _SAMPLE_CHARACTERS] for start in range(0, len(text) - step + 1, step)]


def _read_translations(language: str) -> str:
    sentences: dict[str, None] = {}
    catalogs = f"locale/{language}/LC_MESSAGES/*.mo"
    for path in (*_list_files(f"conf/{catalogs}"), *_list_files(f"contrib/*/{catalogs}")):
        with path.open("rb") as stream:
            catalog = vars(gettext.GNUTranslations(stream))["_catalog"]
        for original, text in catalog.items():
            if len(original) > 10 and text != original and "%" not in text:
                sentences[" ".join(text.split())] = None
    return " ".join(sentences)


def _generate_data(words: list[str]) -> Iterator[str]:
    rng = random.Random(0)

    def build_record() -> dict[str, object]:
        values = (rng.randrange(5000), " ".join(rng.sample(words, 3)), rng.random() < 0.5)
        return {"_".join(rng.sample(words, rng.randint(1, 2))): value for value in values}

    generators: list[Callable[[], object]] = [
        lambda: uuid.UUID(int=rng.getrandbits(128)),
        lambda: base64.b64encode(rng.randbytes(30)).decode(),
        lambda: rng.randrange(10 ** rng.randrange(1, 10)),
        lambda: round(rng.uniform(-500, 500), 3),
        lambda: chr(rng.randrange(0x1F600, 0x1F650)),
        lambda: chr(rng.randrange(0x2190, 0x2700)),
        lambda: json.dumps("".join(chr(rng.randrange(0x4E00, 0x9FA0)) for _ in range(5))),
        lambda: rng.choice("-=*# \n") * rng.randrange(1, 60) + rng.choice(words),
        lambda: "".join(rng.choices(string.punctuation, k=rng.randrange(1, 20))),
        lambda: "".join(rng.choices(string.ascii_lowercase, k=rng.randrange(1, 30))),
        lambda: rng.choice(words),
        lambda: rng.choice(words).upper(),
        lambda: json.dumps(build_record()),
        lambda: json.dumps([build_record()], indent=2),
        lambda: json.dumps(build_record(), separators=(",", ":")),
        lambda: "".join(f"<{name}>{value}</{name}>" for name, value in build_record().items()),
    ]
    for generate_item in generators:
        for separator in (" ", ", ", "\n", ",", "\n\n", " | "):
            yield separator.join(str(generate_item()) for _ in range(40))[:_SAMPLE_CHARACTERS]
