import re

from tests.unit.cli.running import CommandTest


class Demo(CommandTest):
    def test_it_tells_the_whole_story_and_leaves_nothing_behind(self):
        out, err = self.bayplan("demo")
        story = (
            r"instance\.create\.end +r3-h1 +2 VCPU used; was 0",
            r"instance\.delete\.end +r2-h1 +0 VCPU used; was 8",
            r"service\.update +r3-h2 +disabled; was up",
            r"shop: planned",
            r"bayplan\.hold\.created +shop 5 slots",
            r"search: refused",
            r"Conflict: .*index-racks",
            r"bayplan\.plan\.decided +search refused",
        )
        self.assertRegex(out, re.compile(".*".join(story), re.S))
        racks = re.findall(r"shop/db-\d +large +az\d +(r\d)", out)
        self.assertEqual(["r1", "r2", "r3"], sorted(racks))
        self.assertEqual("", err)
        self.assertEqual([], list(self.folder.glob("[!.]*")))
