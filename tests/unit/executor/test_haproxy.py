import base64
import hashlib

import testtools

from bayplan.executor.driver_api import StepFailed
from bayplan.executor.haproxy import guest, refresh
from bayplan.executor.haproxy.config import Backend, render
from bayplan.model.balancer import Balancer, Listener, Protocol

FRONT = Balancer((Listener(80, Protocol.HTTP, ("web", "api"), 8080),))


def servers(count):
    return [
        Backend(f"shop/web-{n}", f"10.0.{n // 250}.{n % 250 + 1}")
        for n in range(count)
    ]


def noise(lines):
    digests = (hashlib.sha256(b"%d" % n).hexdigest() for n in range(lines))
    return "".join(f"# {each}\n" for each in digests)


class Rendering(testtools.TestCase):
    def test_the_order_of_members_makes_no_difference(self):
        web = servers(12)
        self.assertEqual(
            render(FRONT, {"web": web}), render(FRONT, {"web": web[::-1]})
        )

    def test_a_listener_has_only_its_own_groups(self):
        members = {
            "api": [Backend("shop/api-0", "2001:db8::1%eth0\nbackup")],
            "db": [Backend("shop/db-0", "10.0.0.9")],
        }
        self.assertEqual(
            ["shop_api-0:2001:db8::1 [2001:db8::1]:8080\n"],
            render(FRONT, members).split("    server ")[1:],
        )


class Delivering(testtools.TestCase):
    def test_a_thousand_members_fit_in_novas_metadata(self):
        config = render(FRONT, {"web": servers(1000)})
        keys = guest.metadata(config)
        self.assertEqual(255, max(map(len, keys.values())))
        self.assertTrue(all(key.startswith(guest.PREFIX) for key in keys))
        self.assertEqual(config.encode(), refresh.assemble(keys))

    def test_what_fills_the_metadata_still_fits_in_the_user_data(self):
        config = noise(485)
        self.assertGreater(len(guest.metadata(config)), 95)
        encoded = base64.b64encode(guest.user_data(config).encode())
        self.assertLess(len(encoded), 65_536)

    def test_more_than_that_fails_the_step_with_advice(self):
        for deliver in (guest.metadata, guest.user_data):
            error = self.assertRaises(StepFailed, deliver, noise(600))
            self.assertIn("among several balancers", str(error))
