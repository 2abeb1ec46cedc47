"""No hard rule is broken. A deployment's rules never change in a trial."""

import collections

from tests.faults.checker.facts import owner, servers_of


def broken(facts):
    rules = {
        call["subject"]["name"]: call["subject"]["rules"]
        for call in facts["call"]
        if call["method"] != "release" and "rules" in call["subject"]
    }
    for look in facts.looks:
        members = (s["member"] for s in look.cloud["servers"].values())
        for name in sorted({owner(m)[0] for m in members} & rules.keys()):
            yield from _judge(facts, look, name, rules[name], _ALWAYS)
    for name, _, look in facts.rests:
        yield from _judge(facts, look, name, rules[name], _AT_REST)


def _judge(facts, look, name, rules, tests):
    for rule in rules:
        if rule["type"] not in _ALWAYS | _AT_REST:
            raise ValueError(f"cannot judge a rule of type {rule['type']}")
        if rule["type"] not in tests:
            continue
        level = rule.get("level", "host")
        own = servers_of(look.cloud, name, rule["members"])
        # By domain. An original and its replacement are one member.
        members, others = collections.defaultdict(set), set()
        for uuid, server in look.cloud["servers"].items():
            if host := server["host"]:
                domain = facts.setup["hosts"][host].get(level, host)
                if uuid in own:
                    members[domain].add(server["member"])
                else:
                    others.add(domain)
        if where := sorted(tests[rule["type"]](rule, members, others)):
            text = f"{rule['type']} of {name} is broken in {', '.join(where)}"
            yield look.at, text


def _anti_affinity(rule, members, others):
    return [d for d, here in members.items() if len(here) > rule.get("max", 1)]


def _apart(rule, members, others):
    return [d for d, here in members.items() if len(set(map(owner, here))) > 1]


def _exclusive(rule, members, others):
    return members.keys() & others


def _affinity(rule, members, others):
    return members if len(members) > 1 else []


_ALWAYS = {
    "anti-affinity": _anti_affinity,
    "apart": _apart,
    "exclusive": _exclusive,
}
_AT_REST = {"affinity": _affinity}
