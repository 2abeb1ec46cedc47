"""Random provider trees, and Placement's candidates by trying everything.

It shares nothing with the engine. Trees and flavors are plain documents.
"""

import itertools
import re
from collections import Counter

TRAITS = "CUSTOM_TREE_A", "CUSTOM_TREE_B"
CLASSES = "VGPU", "CUSTOM_TREE_X"
_KEY = re.compile(r"(resources|trait)(\d*):(.+)")


def cards(*sizes, **more):
    return {
        f"card{n}": {"capacity": {"VGPU": size}, **more}
        for n, size in enumerate(sizes)
    }


def flavor(specs, vcpus=1):
    specs = {key: str(value) for key, value in specs.items()}
    return {"vcpus": vcpus, "ram_mb": 64, "extra_specs": specs}


def random_children(pick):
    children = {}
    for n in range(pick.randint(1, 4)):
        child = {
            "capacity": {
                name: _inventory(pick)
                for name in pick.choice([CLASSES[:1]] * 3 + [CLASSES])
            },
            "traits": [t for t in TRAITS if pick.random() < 0.5],
        }
        if children and pick.random() < 0.3:
            child["parent"] = pick.choice(sorted(children))
        like = pick.choice(list(children.values()) or [child])
        children[f"card{n}"] = pick.choice([child, like])
    return children


def _inventory(pick):
    limits = {"max_unit": 2}, {"min_unit": 2}, {"step_size": 2}
    return {"total": pick.randint(1, 6)} | pick.choice([{}] * 9 + [*limits])


def random_specs(pick):
    specs = {"group_policy": pick.choice(["none", "isolate"])}
    for suffix in pick.choice([[""], [""], ["1"], ["", "1"], ["1", "2"]]):
        for name in pick.choice([CLASSES[:1]] * 5 + [CLASSES]):
            specs[f"resources{suffix}:{name}"] = pick.choice([1, 1, 1, 2, 3])
        if pick.random() < 0.3:
            wish = pick.choice(["required", "required", "forbidden"])
            specs[f"trait{suffix}:{pick.choice(TRAITS)}"] = wish
    return specs


def groups_of(specs):
    """By suffix: amounts, and the traits that are required and forbidden."""
    groups = {}
    for match in filter(None, map(_KEY.fullmatch, specs)):
        (kind, suffix, name), value = match.groups(), specs[match[0]]
        group = groups.setdefault(
            suffix, {"resources": {}, "required": set(), "forbidden": set()}
        )
        if kind == "trait":
            group[value].add(name)
        else:
            group["resources"][name] = int(value)
    return groups


def candidates(children, used, specs):
    """Return each candidate's amounts, by provider and class."""
    groups, found = groups_of(specs), []
    parts = [
        (suffix, dict(amounts))
        for suffix, group in groups.items()
        for amounts in (
            [group["resources"].items()]
            if suffix
            else ([one] for one in group["resources"].items())
        )
    ]
    for chosen in itertools.product(children, repeat=len(parts)):
        taken, traits = Counter(), {suffix: set() for suffix in groups}
        numbered = [c for c, p in zip(chosen, parts, strict=True) if p[0]]
        fine = specs.get("group_policy") != "isolate" or (
            len(set(numbered)) == len(numbered)
        )
        for name, (suffix, amounts) in zip(chosen, parts, strict=True):
            traits[suffix].update(children[name].get("traits", ()))
            for resource, amount in amounts.items():
                taken[name, resource] += amount
                own = _limits(children[name], resource)
                fine &= amount >= own.get("min_unit", 1)
                fine &= not amount % own.get("step_size", 1)
        for (name, resource), amount in taken.items():
            own = _limits(children[name], resource)
            fine &= amount <= own.get("max_unit", amount)
            fine &= amount + used[name, resource] <= own["total"]
        for suffix, group in groups.items():
            fine &= group["required"] <= traits[suffix]
            fine &= not group["forbidden"] & traits[suffix]
        if fine and taken not in found:
            found.append(taken)
    return found


def _limits(child, resource):
    own = child["capacity"].get(resource, 0)
    return own if isinstance(own, dict) else {"total": own}


def after(children, usages, specs):
    """Return all usages that one more server may lead to; None if it fails."""
    found = []
    for used in usages:
        if not (more := candidates(children, used, specs)):
            return None
        found += (used + taken for taken in more)
    return list({frozenset(each.items()): each for each in found}.values())


def always_succeed(children, in_order):
    usages = [Counter()]
    for specs in in_order:
        if (usages := after(children, usages, specs)) is None:
            return False
    return True
