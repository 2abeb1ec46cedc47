"""Short ways to write templates."""

import testtools

from bayplan.formats import heat
from bayplan.model.errors import InvalidInput


def hot(version="wallaby", parameters=None, sections=None, **resources):
    return {
        "heat_template_version": version,
        "parameters": parameters or {},
        "resources": resources,
        **(sections or {}),
    }


def of_type(sort, /, **properties):
    return {"type": sort, "properties": properties}


def server(flavor="small", **properties):
    return of_type("OS::Nova::Server", flavor=flavor, **properties)


def group(count, member, **properties):
    return of_type(
        "OS::Heat::ResourceGroup",
        count=count,
        resource_def=member,
        **properties,
    )


def scaling(size, member, **properties):
    return of_type(
        "OS::Heat::AutoScalingGroup",
        min_size=size,
        max_size=9,
        resource=member,
        **properties,
    )


def rule(sort, *members, **properties):
    return of_type(
        "OS::Bayplan::Rule", type=sort, members=list(members), **properties
    )


def param(name):
    return {"get_param": name}


def ref(name):
    return {"get_resource": name}


def attr(*path):
    return {"get_attr": list(path)}


def read(template, existing=(), **bundle):
    return heat.read({"template": template, **bundle}, existing)


def flavors(stack):
    return {each.path: each.flavor for each in stack.servers}


class StackTest(testtools.TestCase):
    def refusal(self, template, **bundle):
        try:
            stack = read(template, **bundle)
        except InvalidInput as error:
            return str(error)
        raise self.failureException(f"not refused: {stack}")
