"""The files under etc/ keep up with the code."""

import re
import textwrap

import testtools

from bayplan.conf import opts
from bayplan.plugins import connection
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


class InstallGuideTest(testtools.TestCase):
    """It is read as a plain file too, so it includes nothing by directive."""

    def setUp(self):
        super().setUp()
        self.text = (paths.ROOT / "doc/source/install/install.rst").read_text()

    def test_it_quotes_the_short_configuration(self):
        sample = (ETC / "bayplan.conf").read_text()
        settings = sample[sample.index("[DEFAULT]") :]
        self.assertIn(textwrap.indent(settings, " " * 6), self.text)

    def test_it_gives_each_option_of_the_plug_ins_and_its_default(self):
        for option in connection.OPTIONS:
            default = f"``{option.default}``" if option.default else ""
            self.assertRegex(self.text, f"(?m)^``{option.dest}`` +{default}")
