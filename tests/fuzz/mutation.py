"""Small changes to a document: to its structure, or to its bytes.

Bytes changed at random seldom get past a parser, so most changes are made to
the parsed document, with parts that are known to mean something to a reader.
"""

import copy
import itertools
import json

import yaml

from bayplan.formats.heat.language import parsing
from bayplan.model.errors import InvalidInput

MAX_BYTES = 2**16

_NUMBERS = (
    *(-1, 0, 1, 2, 3, 7, 100, 256, 65_536, 10**9 - 1, 2**31 - 1, 2**31),
    *(2**63, 10**400, 0.5, 1e-320, 1e12, 1e308, float("inf"), float("nan")),
)
_TEXTS = (
    *("", " ", " a ", "*", "*0", "/", "a/b", "a/b-0", "-", "-1", "a,b", "."),
    *("{}", "{0}", "%s", "100%", "null", "no", "010", "1e999", "nan", "<<"),
    *("a\nb", "\0", "\x1b[2J", "\x85", "\u202e", "\ud800", "\ufdd1", "🚢"),
    *(
        "İ",
        "ß",
        "²",
        "٣",
        "x" * 255,
        "x" * 4096,
        "9" * 30,
        "9" * 4400,
        "host",
        "zone",
    ),
    *("::", "::/0", "0.0.0.0/0", "192.0.2.0/31", "255.255.255.255", "heat:a"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "[" * 2000),
)
_FLAWS = "", " a ", "a\nb", "\ud800", "x" * 255, "x" * 4097
_EXTREMES = 0, 2**31 - 1, 10**30, "9" * 30
_ODDITIES = (None, True, False, [], {}, [[]], [None], {"": None})
_SYNTAX = (
    *(b"&a ", b"*a", b"<<: ", b"? ", b"- ", b": ", b"\n", b"\t", b"\r", b"#"),
    *(b"!!binary ", b"!!set ", b"!!float ", b"!x ", b"---\n", b"%YAML 1.1\n"),
    *(b"[" * 200, b"{", b'"', b"'", b"|\n", b"\\ud800", b"\\U00110000"),
    *(b"\0", b"\xff\xfe", b"\xef\xbb\xbf", b"\xed\xa0\x80", b"\xc2\x85"),
)


class Mutator:
    def __init__(self, samples):
        # What the samples have under each key, and all their words.
        self._values, words = {}, {}
        for sample in samples:
            for parent, key in _places([_parsed(sample)]):
                if isinstance(key, str):
                    self._values.setdefault(key, []).append(parent[key])
                    words[key] = None
                if isinstance(parent[key], str):
                    words[parent[key]] = None
        self._keys, self._words = list(self._values), list(words)

    def mutate(self, data, rng):
        doc = _parsed(data)
        if doc is None or rng.random() < 0.1:
            return _garbled(data, rng)[:MAX_BYTES]
        box = [doc]
        for _ in range(rng.choice((1, 1, 1, 2, 3))):
            self._change(box, rng)
        return _written(box[0], rng)[:MAX_BYTES]

    def _change(self, box, rng):
        places = list(_places(box))
        parent, key = rng.choice(places)
        value, move = parent[key], rng.randrange(12)
        if move == 0 and parent is not box:
            del parent[key]
        elif move == 1 and isinstance(value, dict):
            new = rng.choice(self._keys)
            value[new] = self._usual(new, rng)
        elif move == 2 and isinstance(value, list) and value:
            duplicate = copy.deepcopy(rng.choice(value))
            value.insert(rng.randrange(len(value) + 1), duplicate)
        elif move == 3 and isinstance(parent, dict):
            parent[self._word(rng)] = copy.deepcopy(value)
        elif move == 4 and isinstance(value, str):
            box[0] = _renamed(box[0], value, self._word(rng))
        elif move == 5 and isinstance(key, str):
            box[0] = _renamed(box[0], key, self._word(rng))
        elif move == 6:
            other, at = rng.choice(places)
            parent[key] = copy.deepcopy(other[at])
        elif move == 7:
            parent[key] = rng.choice((*copy.deepcopy(_ODDITIES), [value]))
        elif move < 10 and key in self._values:
            parent[key] = self._usual(key, rng)
        elif isinstance(value, str) and rng.random() < 0.8:
            parent[key] = rng.choice(("", value)) + self._word(rng)
        else:
            parent[key] = rng.choice(_NUMBERS)

    def _usual(self, key, rng):
        return copy.deepcopy(rng.choice(self._values[key]))

    def _word(self, rng):
        return rng.choice(rng.choice((_TEXTS, self._words)))


def sweep(samples):
    """Yield the samples with each name, and each key's number, spoilt once.

    Chance seldom gives the one name that matters the one flaw that does.
    """
    words, numbered = {}, {}
    for doc in map(_parsed, samples):
        for parent, key in _places(doc):
            for each in key, parent[key]:
                if isinstance(each, str):
                    words.setdefault(each, doc)
            if str(parent[key]).replace(".", "", 1).isdigit():
                numbered.setdefault(key, (doc, parent))
    for key, (doc, parent) in numbered.items():
        usual = parent[key]
        for number in _EXTREMES:
            parent[key] = number
            yield json.dumps(doc).encode()
        parent[key] = usual
    for (word, doc), flaw in itertools.product(words.items(), _FLAWS):
        yield json.dumps(_renamed(doc, word, flaw)).encode()


def _parsed(data):
    try:
        return parsing.parse(data.decode(), "sample") or None
    except (InvalidInput, UnicodeDecodeError):
        return None


def _written(doc, rng):
    if rng.random() < 0.8:
        return json.dumps(doc).encode()
    try:
        return yaml.dump(doc, Dumper=yaml.CSafeDumper, encoding="utf-8")
    except UnicodeEncodeError:
        return json.dumps(doc).encode()


def _places(container):
    """Yield each list or mapping within, once for each of its keys."""
    keys = container if isinstance(container, dict) else range(len(container))
    for key in keys:
        yield container, key
        if isinstance(container[key], dict | list):
            yield from _places(container[key])


def _renamed(value, old, new):
    """Change a name everywhere, so that what refers to it still does."""
    if isinstance(value, dict):
        return {
            _renamed(key, old, new): _renamed(each, old, new)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [_renamed(each, old, new) for each in value]
    return new if value == old else value


def _garbled(data, rng):
    start = rng.randrange(len(data) + 1)
    end = start + rng.choice((0, 1, 8, 64))
    middle = rng.choice(
        (b"", data[start:end] * 2, rng.randbytes(2), *rng.sample(_SYNTAX, 3))
    )
    return data[:start] + middle + (data[end:] if rng.random() < 0.9 else b"")
