import codecs
import contextlib
import io
import json
from pathlib import Path

import fixtures
import hypothesis
import testtools
import yaml
from hypothesis import strategies as st

from bayplan.formats import loading, manifest
from bayplan.model.errors import InvalidInput

SHOP = """\
name: größe
groups:
  db:
    count: 3
    flavor: large
    user_data: |
      one
      two
rules:
  - {type: quorum, members: [db]}
"""


def load(text, limits=loading.MANIFEST_LIMITS):
    data = text.encode() if isinstance(text, str) else text
    return loading.load_bytes(data, "f", limits)


def read(text):
    return manifest.read(load(text), "p")


class LoadingTest(testtools.TestCase):
    def refusal(self, text, limits=loading.MANIFEST_LIMITS):
        return str(self.assertRaises(InvalidInput, load, text, limits))


class AsPeopleSaveThem(LoadingTest):
    def test_every_encoding_and_line_end_reads_the_same(self):
        as_json = json.dumps(load(SHOP), indent="\t", ensure_ascii=False)
        encodings = "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"
        for text in (SHOP, as_json):
            for encoding in encodings:
                for mark in ("", "\ufeff"):
                    for end in ("\n", "\r\n", "\r"):
                        saved = mark + text.replace("\n", end)
                        found = read(saved.encode(encoding))
                        self.assertEqual(read(SHOP), found)

    def test_what_yaml_would_convert_stays_text(self):
        words = ["no", "on", "010", "1.10", "2026-01-01", "1:30", "0x1F", "="]
        self.assertEqual(
            {word: word for word in words},
            load("".join(f"{word}: {word}\n" for word in words)),
        )

    def test_a_fraction_in_json_stays_as_written(self):
        self.assertEqual({"rack": "1.10"}, load('{"rack": 1.10}'))

    def test_null_is_nothing_unless_quoted_or_a_key(self):
        self.assertEqual(
            {"null": None, "a": None, "b": "null", "c": "~"},
            load("null: ~\na:\nb: 'null'\nc: !!str ~"),
        )

    def test_own_keys_beat_merged_ones_and_earlier_beat_later(self):
        doc = load(
            "a: &a {x: a, y: a}\nb: &b {y: b, z: b}\nc: {x: c, <<: [*a, *b]}"
        )
        self.assertEqual({"x": "c", "y": "a", "z": "b"}, doc["c"])

    def test_stray_document_markers_do_no_harm(self):
        self.assertEqual(load(SHOP), load(f"---\n{SHOP}---\n"))

    def test_yaml_in_braces_and_trailing_commas_are_read(self):
        self.assertEqual({"a": ["b"]}, load("{a: [b]}"))
        self.assertEqual({"a": ["b"]}, load('{"a": ["b",],}'))

    def test_a_dash_is_standard_input(self):
        stdin = io.TextIOWrapper(io.BytesIO(SHOP.encode("utf-16")))
        self.useFixture(fixtures.MonkeyPatch("sys.stdin", stdin))
        self.assertEqual(load(SHOP), loading.load_file("-"))

    def test_libyaml_is_not_needed(self):
        expected = load(SHOP), self.refusal("a: b\nc: \x07")
        name = "bayplan.formats.yaml_tree._LOADER"
        self.useFixture(fixtures.MonkeyPatch(name, yaml.BaseLoader))
        self.assertEqual(expected, (load(SHOP), self.refusal("a: b\nc: \x07")))


class Refusals(LoadingTest):
    def test_each_names_its_line_and_cause(self):
        for text, expected in {
            "a:\n- b: 1\n  b: 2": "f:3: a[0].b: duplicate key",
            '{"a": {"b": 1,\n"b": 1}}': "f:2: a.b: duplicate key",
            "a: &a {}\nb: {<<: *a, <<: *a}": "f:2: b.<<: duplicate key",
            "a: &a [*a]": "f:1: an alias inside its own anchor makes a cycle",
            "a: &a {<<: *a}": "f:1: an alias inside its own anchor",
            "a: *b": "f:1: an alias with no anchor",
            "a: {<<: b}": "f:1: << takes a mapping",
            "[a]: b": "f:1: a key must be text",
            "a: b\n---\nc: d": "a second document",
            "a: !!python/name:os.getcwd": "f:1: a tag that is not read",
            "a:\n\tb: c": "f:2: indented with a tab",
            "a:\xa0b\nc: d": "f:1: a no-break space",
            "```yaml\na: b\n```": "f:1: a Markdown fence",
            "a: b\nc: \x07": "f:2: a control character",
            '{\n// why\n"a": 1}': "f:2: not JSON: a comment",
            '{"a": 1\n"b": 2}': "f:2: not JSON: Expecting ','",
            "a: b\nc: é".encode("cp1252"): "f:2: not UTF-8 text",
            codecs.BOM_UTF16_LE + b"a": "f:1: not UTF-16-LE text",
        }.items():
            self.assertIn(expected, self.refusal(text))

    def test_a_duplicate_is_found_in_json_that_is_not_yaml(self):
        text = '{"a": "\\ud83d\\ude00\x7f", "a": 2}'
        self.assertEqual("f: duplicate key 'a'", self.refusal(text))

    def test_bombs_of_aliases_and_of_merges(self):
        for level in ("[{0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}]}}"):
            lines = ["a0: &a0 {x: y}"] + [
                f"a{n + 1}: &a{n + 1} " + level.format(f"*a{n}")
                for n in range(14)
            ]
            self.assertIn("1,000,000 values", self.refusal("\n".join(lines)))

    def test_nesting_is_limited_to_32_levels(self):
        for start in ("", "---\n"):
            self.assertIsInstance(load(start + "[" * 32 + "]" * 32), list)
            for depth in (33, 100_000):
                text = start + "[" * depth + "]" * depth
                self.assertIn("limit of 32 levels", self.refusal(text))

    def test_aliases_do_not_get_round_the_limit_on_nesting(self):
        deep = "[" * 20 + "{}" + "]" * 20
        text = f"a: &a {deep.format('x')}\nb: {deep.format('*a')}"
        self.assertIn("limit of 32 levels", self.refusal(text))

    def test_size_and_count_are_limited(self):
        limits = loading.Limits(mebibytes=1, values=5)
        self.assertIn("of 1 MiB", self.refusal("#" * (2**20 + 1), limits))
        for start in ("", "---\n"):
            self.assertEqual(2, len(load(start + '{"a": 1, "b": 2}', limits)))
            text = start + '{"a": 1, "b": [2]}'
            self.assertIn("limit of 5 values", self.refusal(text, limits))

    def test_user_data_is_never_quoted(self):
        for value in (
            "*hunter2",
            "!hunter2",
            "'hunter2",
            "hunter2: a: b",
            "{hunter2: 1, hunter2: 2}",
            "{hunter2: 1}",
            "[hunter2]",
            "hunter2" * 10_000,
        ):
            text = f"name: a\ngroups:\n  b:\n    user_data: {value}\n"
            error = self.assertRaises(InvalidInput, read, text)
            self.assertNotIn("hunter2", str(error))

    @hypothesis.given(st.binary() | st.text("ab:-[]{},&*!<|>'\"#%? \n\t"))
    def test_nothing_else_is_raised(self, data):
        with contextlib.suppress(InvalidInput):
            self.assertIsInstance(load(data), dict | list | str | None)


class Files(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)

    def complaint(self, text):
        path = self.folder / "shop"
        path.write_text(text)
        file = loading.open_file(path)
        with (
            self.assertRaisesRegex(InvalidInput, "") as caught,
            file.blamed(),
        ):
            manifest.read(file.doc, "p", file.name)
        return str(caught.exception).removeprefix(f"{self.folder}/")

    def test_an_error_names_the_file_line_key_and_spelling(self):
        self.assertEqual(
            "shop:4: groups.db.cuont: unknown key; did you mean 'count'?",
            self.complaint(SHOP.replace("count", "cuont")),
        )

    def test_a_missing_key_is_blamed_on_its_parent(self):
        self.assertEqual(
            "shop:10: rules[0].type: is required",
            self.complaint(SHOP.replace("type: quorum, ", "")),
        )

    def test_json_has_lines_too(self):
        text = json.dumps({"name": "a", "stat": "absent"}, indent="\t")
        self.assertIn("shop:3: stat: unknown key", self.complaint(text))

    def test_what_cannot_be_opened_is_bad_input(self):
        for path, cause in (
            (self.folder / "none", "No such file or directory"),
            (self.folder, "Is a directory"),
        ):
            error = self.assertRaises(InvalidInput, loading.load_file, path)
            self.assertEqual(f"{path}: {cause}", str(error))
