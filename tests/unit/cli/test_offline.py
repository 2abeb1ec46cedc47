import os
import re
import signal
import textwrap

from tests.support.paths import ROOT
from tests.unit.cli.running import CLOUD, SHOP, CommandTest

OFFLINE = "--snapshot", CLOUD


def shop(**db):
    return {"name": "shop", "groups": {"db": {"flavor": "large", **db}}}


class Planning(CommandTest):
    def test_the_example_is_placed_across_racks(self):
        plan = self.json("plan", "-", *OFFLINE, stdin=SHOP.read_text())
        racks = [
            server["topology"]["rack"]
            for server in plan["servers"]
            if server["id"].startswith("shop/db-")
        ]
        self.assertEqual(["r1", "r2", "r3"], sorted(racks))

    def test_a_refusal_exits_1(self):
        big = self.file("big", shop(count=50))
        plan = self.json("plan", big, *OFFLINE, status=1)
        self.assertEqual(("refused", []), (plan["outcome"], plan["steps"]))

    def test_running_out_of_time_exits_3(self):
        hurry = "--time-limit", "1e-9"
        plan = self.json("plan", SHOP, *OFFLINE, *hurry, status=3)
        self.assertEqual("time-limit", plan["undecided"]["code"])

    def test_the_planners_complaint_is_given_a_file_and_line(self):
        self.file("s.yaml", SHOP.read_text().replace("large", "lrage"))
        self.assertEqual(
            "bayplan: s.yaml:4: groups.db.flavor: no flavor 'lrage'; did you "
            "mean 'large'?\n",
            self.complaint("plan", "s.yaml", *OFFLINE),
        )

    def test_an_openrc_file_does_not_get_round_a_snapshots_quota(self):
        self.environment["OS_PROJECT_NAME"] = "admin"
        self.file("c", CLOUD.read_text() + "quota: {VCPU: 1}\n")
        self.bayplan("plan", SHOP, "--snapshot", "c", status=1)
        _, err = self.bayplan("plan", SHOP, "--snapshot=c", "--project=beta")
        self.assertIn("no servers or quota of project 'beta'", err)

    def test_a_file_may_be_named_like_part_of_a_command(self):
        self.file("li", shop())
        self.assertEqual(
            "planned", self.json("plan", "li", *OFFLINE)["outcome"]
        )

    def test_nothing_that_needs_a_cloud_is_imported(self):
        self.environment["PYTHONPROFILEIMPORTTIME"] = "1"
        _, imports = self.bayplan("plan", SHOP, *OFFLINE)
        self.assertIn("numpy", imports)
        for name in ("oslo_messaging", "sqlalchemy", "keystoneauth", "kombu"):
            self.assertNotIn(name, imports)


class Manual(CommandTest):
    def test_the_examples_print_what_the_manual_shows(self):
        names = "reference/cli", "user/refusals"
        pages = [ROOT / f"doc/source/{name}.rst" for name in names]
        pages.append(ROOT / "README.rst")
        examples = re.findall(
            r"^   \$ bayplan (.*doc/examples.*)\n((?:\n*   (?!\$).*\n)*)",
            "".join(page.read_text() for page in pages),
            re.MULTILINE,
        )
        self.assertEqual(7, len(examples))
        (self.folder / "doc").symlink_to(ROOT / "doc")
        for command, shown in examples:
            status = int(": refused" in shown)
            self.assertEqual(
                (textwrap.dedent(shown), ""),
                self.bayplan(*command.split(), status=status),
            )


class Counting(CommandTest):
    def test_a_flavor_in_one_zone(self):
        found = self.json("capacity", "--flavor=large", "--zone=az2", *OFFLINE)
        self.assertEqual((4, 4), (found["at_least"], found["at_most"]))

    def test_a_manifest_has_its_own_zones(self):
        complaint = self.complaint("capacity", SHOP, "--zone=az2", *OFFLINE)
        self.assertIn("go with --flavor", complaint)


class Validating(CommandTest):
    def test_the_json_lists_servers_and_each_rules_servers(self):
        doc = shop(count=2) | {
            "rules": [{"type": "diversity", "members": "db"}]
        }
        ids = ["shop/db-0", "shop/db-1"]
        rule = {"type": "anti-affinity", "level": "host", "soft": False}
        self.assertEqual(
            {
                "servers": [{"id": each, "flavor": "large"} for each in ids],
                "rules": [rule | {"servers": ids}],
            },
            self.json("validate", self.file("shop", doc)),
        )

    def test_a_terminal_that_is_only_ascii(self):
        self.environment["PYTHONIOENCODING"] = "ascii"
        out, _ = self.bayplan(
            "validate", self.file("s", shop() | {"name": "é"})
        )
        self.assertIn("\\xe9: valid, with 1 server and 0 rules", out)


class Listing(CommandTest):
    def setUp(self):
        super().setUp()
        slot = {"group": "db", "host": "h1", "flavor": "large", "charge": {}}
        hold = {
            "id": "7",
            "manifest": shop(),
            "expires_at": "2026-01-31T13:00:00+01:00",
            "slots": [slot | {"resources": {"VCPU": 4}}],
        }
        server = {"host": "h1", "flavor": "large"}
        cloud = {
            "flavors": {"large": {"vcpus": 4, "ram_mb": 1}},
            "hosts": {"h1": {"capacity": {"VCPU": 16}}},
            "servers": [
                server | {"name": "w-0", "deployment": "wiki"},
                server | {"name": "\x1b[2J"},
            ],
            "holds": [hold],
        }
        self.offline = "--snapshot", self.file("cloud", cloud)

    def rows(self, *words):
        out, _ = self.bayplan(*words, *self.offline)
        return [" ".join(line.split()) for line in out.splitlines()]

    def test_hosts(self):
        self.assertEqual(
            ["HOST STATE SERVERS VCPU", "h1 up 2 8+4/16"],
            self.rows("host", "list"),
        )
        self.assertIn(
            r"\x1b[2J \x1b[2J - VCPU=4 MEMORY_MB=1",
            self.rows("host", "show", "h1"),
        )
        self.assertIn(
            "no host 'h11'; did you mean 'h1'?",
            self.complaint("host", "show", "h11", *self.offline),
        )

    def test_holds(self):
        self.assertEqual(
            ["7 shop default 1 2026-01-31 12:00:00 UTC"],
            self.rows("hold", "list")[1:],
        )
        self.assertIn("db large h1 1", self.rows("hold", "show", "shop"))

    def test_a_project_that_the_snapshot_does_not_know_is_pointed_out(self):
        for kind in "hold", "deployment":
            out, err = self.bayplan(kind, "list", "--project=b", *self.offline)
            self.assertEqual([], out.splitlines()[1:])
            self.assertIn("knows projects by id only", err)

    def test_deployments(self):
        self.assertEqual(
            [
                "shop default held unknown 0 7",
                "wiki default unmanaged unknown 1 -",
            ],
            self.rows("deployment", "list")[1:],
        )


class Failing(CommandTest):
    def test_bad_words_exit_2_and_say_why(self):
        self.file("heat", "heat_template_version: 2018-08-31\n")
        self.file("empty.conf", "[DEFAULT]\n")
        for words, cause in (
            (["pln", "x"], "did you mean 'plan'?"),
            (["host"], "try 'host list' or 'host show'"),
            (["validate", "no\x1bne"], r"no\x1bne: No such file"),
            (["reserve", "heat"], "this is a Heat template"),
            (["plan", CLOUD, "--snapshot", SHOP], "this is a snapshot"),
            (["plan", "-", "--snapshot", "-"], "only one file can be"),
            (
                ["plan", SHOP, *OFFLINE, "--time-limit=nan"],
                "expected a number",
            ),
            (["plan", SHOP, *OFFLINE, "--time-limit=0"], "more than 0"),
            (
                ["status", "--config-file=empty.conf"],
                "no engine is configured",
            ),
            (["status", "--config-file=none.conf"], "none.conf"),
        ):
            self.assertIn(cause, self.complaint(*words))

    def test_help_is_given_with_no_words_or_among_any(self):
        self.assertIn("deployment list", self.bayplan()[0])
        out, _ = self.bayplan("plan", "x.yaml", "-f", "json", "--help")
        self.assertIn("--time-limit", out)

    def test_a_closed_pipe_ends_it_quietly(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        _, err = self.bayplan("validate", SHOP, status=141, stdout=writer)
        self.assertEqual("", err)

    def test_a_full_disk_is_a_failure(self):
        with open("/dev/full", "w") as full:
            _, err = self.bayplan("validate", SHOP, status=4, stdout=full)
        self.assertIn("No space left on device", err)

    def test_ctrl_c_ends_it_quietly(self):
        os.mkfifo(self.folder / "slow")
        process = self.start("validate", "slow")
        # Opening waits until the command has opened the other end.
        with open(self.folder / "slow", "w"):
            process.send_signal(signal.SIGINT)
        self.assertEqual(("", ""), process.communicate(timeout=60))
        self.assertEqual(130, process.returncode)
