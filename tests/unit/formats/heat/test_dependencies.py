"""What a template makes Heat do first, and what its root volumes hold."""

from tests.unit.formats.heat import stacks
from tests.unit.formats.heat.stacks import attr, hot, of_type, ref, server


def requires(**resources):
    conditions = {"conditions": {"never": False}}
    return stacks.read(hot(sections=conditions, **resources)).requires


class RequiresTest(stacks.StackTest):
    def test_only_what_leads_to_a_server_is_kept(self):
        found = requires(
            port=of_type("OS::Neutron::Port"),
            a=server(networks=[{"port": ref("port")}]),
            value=of_type("OS::Heat::Value", value=attr("a", "name")),
            b=server() | {"depends_on": ["port", "value"]},
            c=server() | {"metadata": {"peer": ref("b")}},
        )

        self.assertEqual(
            {"value": ("a",), "b": ("value",), "c": ("b",)}, found
        )

    def test_a_branch_that_is_not_taken_requires_nothing(self):
        either = {"if": ["never", ref("a"), ref("b")]}

        found = requires(a=server(), b=server(), c=server(user_data=either))

        self.assertEqual({"c": ("b",)}, found)

    def test_a_wait_condition_awaits_whoever_has_its_handle(self):
        signal = attr("handle", "curl_cli")
        found = requires(
            handle=of_type("OS::Heat::WaitConditionHandle"),
            wait=of_type("OS::Heat::WaitCondition", handle=ref("handle")),
            a=server(user_data=signal),
            b=server(user_data=signal) | {"depends_on": "wait"},
        )

        self.assertEqual({"wait": ("a",), "b": ("wait",)}, found)

    def test_a_chain_and_a_nested_stack_have_their_own(self):
        inner = hot(x=server(), y=server() | {"depends_on": "x"})
        chain = of_type("OS::Heat::ResourceChain", resources=["n.yaml"] * 2)

        found = stacks.read(hot(c=chain), files={"n.yaml": inner}).requires

        self.assertEqual(
            {"c/1": ("c/0",), "c/0/y": ("c/0/x",), "c/1/y": ("c/1/x",)}, found
        )


class RootImageTest(stacks.StackTest):
    def test_a_root_disk_is_followed_to_its_source(self):
        def on(**disk):
            return server(block_device_mapping_v2=[disk])

        def volume(**properties):
            return of_type("OS::Cinder::Volume", **properties)

        template = hot(
            made=volume(image="dpdk"),
            clone=volume(source_volid=ref("made")),
            restored=volume(snapshot_id="s2"),
            theirs={"type": "OS::Cinder::Volume", "external_id": "v2"},
            a=on(image="debian", volume_size=1),
            b=on(volume_id="v1"),
            c=on(snapshot_id="s1"),
            d=on(volume_id=ref("clone")),
            e=on(volume_id=ref("restored")),
            f=on(volume_id=ref("theirs")),
        )

        self.assertEqual(
            [
                "debian",
                "volume:v1",
                "snapshot:s1",
                "dpdk",
                "snapshot:s2",
                "volume:v2",
            ],
            [each.image for each in stacks.read(template).servers],
        )
