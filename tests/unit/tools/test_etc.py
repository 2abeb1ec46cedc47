"""The files under etc/ keep up with the code."""

import re

import testtools

from bayplan.conf import opts
from bayplan.service.rpc import policy
from tests.support import paths

ETC = paths.ROOT / "etc/bayplan"


class SamplesTest(testtools.TestCase):
    """doc/source/reference/configuration.rst says how to make them."""

    def test_the_sample_configuration_has_every_option(self):
        text = (ETC / "bayplan.conf.sample").read_text()
        sections = dict(re.findall(r"(?ms)^\[(\S+)\]$(.*?)(?=^\[|\Z)", text))
        missing = [
            f"[{group}] {option.dest}"
            for group, its_options in opts.list_opts()
            for option in its_options
            if f"\n#{option.dest} =" not in sections.get(group, "")
        ]
        self.assertEqual([], missing)

    def test_the_sample_policy_has_every_rule_and_its_default(self):
        text = (ETC / "policy.yaml.sample").read_text()
        self.assertEqual(
            {rule.name: rule.check_str for rule in policy.list_rules()},
            dict(re.findall(r'(?m)^#"(.*)": "(.*)"$', text)),
        )
