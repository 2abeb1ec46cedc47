"""Templates that are too large, or of no sense at all."""

import json

import hypothesis
from hypothesis import strategies as st

from bayplan.formats.heat import stored
from bayplan.formats.heat.language import functions
from bayplan.model.errors import InvalidInput
from tests.unit.formats.heat import stacks
from tests.unit.formats.heat.stacks import (
    attr,
    group,
    hot,
    of_type,
    read,
    server,
)

_KEYS = (
    "s g get_attr get_param get_resource get_file if not and type properties "
    "template params for_each expression refs group value OS::Nova::Server"
)
_WORDS = st.sampled_from([*_KEYS.split(), *functions.PURE])
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | _WORDS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(_WORDS, inner, max_size=2)
    ),
    max_leaves=8,
)


class Limits(stacks.StackTest):
    def assert_too_large(self, template, **bundle):
        self.assertIn("limit", self.refusal(template, **bundle))

    def test_as_many_resources_as_heat_allows_are_read(self):
        member = server(user_data="x" * 65_000)
        self.assertEqual(999, len(read(hot(g=group(999, member))).servers))

    def test_too_many_resources(self):
        self.assert_too_large(hot(g=group(10**12, server())))
        self.assert_too_large(hot(g=group(5000, group(5000, server()))))

    def test_a_template_that_includes_itself(self):
        template = hot(n=of_type("n.yaml"))
        self.assert_too_large(template, files={"n.yaml": json.dumps(template)})

    def test_aliases_that_multiply(self):
        lines = [f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(40)]
        self.assert_too_large("\n".join(["a0: &a0 x", *lines]))

    def test_text_that_is_too_deep_or_too_long(self):
        for text in "[" * 10**5, "a: " + "[" * 10**3, "#" * 5 * 10**6:
            self.assert_too_large(text)

    def test_a_repeat_that_multiplies(self):
        loops = {name: ["x"] * 100 for name in "abcdef"}
        call = {"repeat": {"for_each": loops, "template": "a"}}
        self.assert_too_large(hot(s=server(metadata=call)))

    def test_values_that_double(self):
        values = {
            f"v{n + 1}": of_type(
                "OS::Heat::Value", value=[attr(f"v{n}", "value")] * 9
            )
            for n in range(12)
        }
        first = of_type("OS::Heat::Value", value="x")
        self.assert_too_large(
            hot(s=server(attr("v12", "value")), v0=first, **values)
        )

    def test_yaql_keeps_to_heats_limit(self):
        query = {"yaql": {"expression": "range(0, 201).toList().len()"}}
        self.assert_too_large(hot(s=server(query)))


class Nonsense(stacks.StackTest):
    @hypothesis.given(JUNK, st.integers(0, 7))
    def test_any_snippet_anywhere_is_read_or_refused(self, junk, where):
        resource = [
            junk,
            server(junk),
            server(scheduler_hints=junk, metadata=junk),
            group(junk, server()),
            group(1, junk),
            stacks.scaling(1, junk),
            stacks.rule("affinity", junk),
            server() | {"condition": junk},
        ][where]
        template = hot(s=server(), g=group(2, server()), x=resource)
        try:
            stack = read(template)
        except InvalidInput as error:
            self.assertIn("resources.x", str(error))
        else:
            self.assertEqual(stack, stored.load(stored.dump(stack)))
