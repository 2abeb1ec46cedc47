import ipaddress

import hypothesis
import testtools
from hypothesis import strategies as st

from bayplan.formats import balancer
from bayplan.formats.fields import FieldError
from bayplan.model.balancer import Balancer, Listener, Monitor, Protocol

WEB = {"port": 80, "protocol": "HTTP", "members": "web"}


@st.composite
def _ranges(draw):
    address = draw(st.ip_addresses())
    length = draw(st.integers(0, address.max_prefixlen))
    return str(ipaddress.ip_network((address, length), strict=False))


@st.composite
def balancers(draw):
    port = st.integers(1, 65_535)
    name = st.text("ab#$'\"\\é水", min_size=1, max_size=4)
    listener = st.builds(
        Listener,
        port,
        st.sampled_from(Protocol),
        st.lists(name, min_size=1, max_size=3, unique=True).map(tuple),
        port,
    )
    listeners = draw(
        st.lists(listener, min_size=1, max_size=4, unique_by=lambda x: x.port)
    )
    path = st.none()
    if any(each.protocol is Protocol.HTTP for each in listeners):
        path |= st.from_regex(r"/[!-~]{0,254}", fullmatch=True)
    seconds, checks = st.integers(1, 300), st.integers(1, 10)
    return Balancer(
        tuple(listeners),
        draw(st.builds(Monitor, path, seconds, seconds, checks, checks)),
        tuple(draw(st.lists(_ranges(), max_size=4, unique=True))),
        draw(st.integers(0, balancer.MAX_SETTLE)),
    )


class Reading(testtools.TestCase):
    def refusal(self, *listeners, **keys):
        doc = {"listeners": list(listeners or [WEB]), **keys}
        return str(self.assertRaises(FieldError, balancer.parse, doc))

    def test_a_listener_is_tcp_to_the_same_port_unless_told(self):
        doc = {"listeners": [{"port": "5432", "members": "db"}]}
        self.assertEqual(
            Balancer((Listener(5432, Protocol.TCP, ("db",), 5432),)),
            balancer.parse(doc),
        )

    def test_sources_are_kept_once_in_their_usual_spelling(self):
        typed = ["192.0.2.7", "2001:DB8:0::/32", "192.0.2.7/255.255.255.255"]
        read = balancer.parse({"listeners": [WEB], "allowed_sources": typed})
        self.assertEqual(
            ("192.0.2.7/32", "2001:db8::/32"), read.allowed_sources
        )

    def test_a_port_has_one_listener(self):
        self.assertEqual(
            "listeners[1].port: listeners[0] already has port 80",
            self.refusal(WEB, WEB | {"protocol": "tcp"}),
        )

    def test_a_range_with_host_bits_is_not_guessed_at(self):
        self.assertIn(
            "write 10.0.0.0/8 for the range, or 10.1.2.3 for the address",
            self.refusal(allowed_sources=["10.1.2.3/8"]),
        )

    def test_mistakes_are_refused_where_they_are(self):
        many = [WEB | {"port": n} for n in range(1, 34)]
        tcp = WEB | {"protocol": "tcp"}
        for where, said in (
            ("listeners", self.refusal(listeners=[])),
            ("listeners", self.refusal(*many)),
            ("listeners[0].port", self.refusal(WEB | {"port": 65_536})),
            ("listeners[0].protocol", self.refusal(WEB | {"protocol": "udp"})),
            ("listeners[0].members", self.refusal(WEB | {"members": []})),
            ("monitor.path", self.refusal(monitor={"path": "/a b"})),
            ("monitor.path", self.refusal(tcp, monitor={"path": "/up"})),
            ("monitor.interval", self.refusal(monitor={"interval": 0})),
            ("allowed_sources", self.refusal(allowed_sources=[])),
            ("allowed_sources", self.refusal(allowed_sources=None)),
            ("allowed_sources[0]", self.refusal(allowed_sources=["office"])),
            ("allowed_sources[0]", self.refusal(allowed_sources=["::%a b"])),
        ):
            self.assertEqual(where, said.partition(":")[0], said)

    @hypothesis.given(balancers())
    def test_what_is_written_reads_back_the_same(self, drawn):
        self.assertEqual(drawn, balancer.parse(balancer.write(drawn)))
