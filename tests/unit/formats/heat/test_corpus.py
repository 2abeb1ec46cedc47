"""Public templates, against what Heat itself makes of them."""

import json
from collections import Counter

import testtools

from bayplan.cli import templates
from bayplan.formats import heat
from tests.support import paths


def read(case):
    file = templates.open_file(str(paths.corpus("heat", case["template"])))
    files = [str(paths.corpus("heat", each)) for each in case["environment"]]
    parameters = list(case["parameters"].items())
    return heat.read(templates.bundle(file, files, parameters))


def found_in(stack):
    sizes = Counter(server.server_group for server in stack.servers)
    return {
        "flavors": Counter(server.flavor for server in stack.servers),
        "groups": sorted(
            (group.policy, sizes[group.path]) for group in stack.server_groups
        ),
        "from volumes": sum(each.boot_from_volume for each in stack.servers),
        "remote": sum("not fetched" in each for each in stack.unknowns),
    }


def expected_in(case):
    hidden = Counter({"m1.small": case.get("aws_load_balancers", 0)})
    return {
        "flavors": Counter(case["flavors"]) + hidden,
        "groups": sorted((g["policy"], g["members"]) for g in case["groups"]),
        "from volumes": case.get("boot_from_volume", 0),
        "remote": case.get("remote_stacks", 0),
    }


class Corpus(testtools.TestCase):
    def test_each_template_has_the_servers_and_groups_that_heat_finds(self):
        cases = json.loads(paths.corpus("heat", "expected.json").read_text())
        self.assertEqual(
            {case["id"]: expected_in(case) for case in cases},
            {case["id"]: found_in(read(case)) for case in cases},
        )
