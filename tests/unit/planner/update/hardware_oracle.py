"""Updates on cells and devices, judged by the fit of one server at a time."""

from bayplan.model.hardware import fit
from bayplan.model.hardware.claim import Usage
from tests.unit import builders as b
from tests.unit.planner.update import exhaustive
from tests.unit.planner.update.story import moments


def nova_s_choice(cloud, host, claims, guest):
    hardware = cloud.fleet[host].hardware
    ratios = cloud.hardware_state(host).ratios
    found = fit.outcomes(hardware, ratios, Usage.of(hardware, claims), guest)
    return found[0] if found else None


def carried_out(cloud, plan, seed):
    """Return each server's claim after a random run, in which all must fit.

    A step claims as it begins or, for odd seeds, as it ends.
    """
    claims = {
        (host, key): claim
        for host, consumers in cloud.hardware_claims.items()
        for key, claim in consumers.items()
    }
    arrived, left = set(), set()
    for begun, done in moments(plan.steps, seed):
        for step in plan.steps:
            due = step.id in (done if seed % 2 else begun)
            if step.takes and due and step.id not in arrived:
                arrived.add(step.id)
                flavor = cloud.flavor(step.spec.flavor)
                if guest := cloud.demand(flavor, False, None).guest:
                    there = [c for k, c in claims.items() if k[0] == step.host]
                    claim = nova_s_choice(cloud, step.host, there, guest)
                    assert claim, f"step {step.id} fails"
                    claims[step.host, f"new {step.server}"] = claim
            due = step.id in (begun if seed % 2 else done)
            if step.frees and due and step.id not in left:
                left.add(step.id)
                claims.pop((step.frees.host, step.key), None)
    return {
        each.id: claim
        for each in plan.servers
        for key in (each.id, f"new {each.id}")
        if (claim := claims.get((each.host, key)))
    }


def is_possible(snapshot, manifest):
    """Say whether any hosts and order work.

    An original that is no longer needed keeps its cells until any later step.
    """
    cloud, _ = b.read(snapshot, manifest)
    # Sums count pinned CPUs as any others, and the cells are the limit.
    update = exhaustive.Update(snapshot, manifest)
    claims = frozenset(
        (host, key, claim)
        for host, consumers in cloud.hardware_claims.items()
        for key, claim in consumers.items()
    )

    def spared(claims, names):
        """Rename the claims that may now go at any time."""
        return frozenset(
            (host, f"old {key}" if key in names else key, claim)
            for host, key, claim in claims
        )

    def following(copies, jobs, claims):
        for each in claims:
            if each[1].startswith("old "):
                yield copies, jobs, claims - {each}
        for job in jobs:
            for after, rest in update.steps(copies, jobs, job):
                then = spared(claims, [job.server])
                for new in (each for each in after if each.id == job.server):
                    flavor = cloud.flavor(new.flavor)
                    if guest := cloud.demand(flavor, False, None).guest:
                        there = [c for h, _, c in claims if h == new.host]
                        claim = nova_s_choice(cloud, new.host, there, guest)
                        then = claim and then | {(new.host, new.id, claim)}
                if then is not None:
                    yield after, rest, then

    choices = list(update.kept())
    for kept in choices:
        update.all_jobs = jobs = update.jobs(kept, choices)
        dropped = {each.id for each in update.start if each not in kept}
        todo = [] if jobs is None else [(frozenset(kept), jobs)]
        todo = [(*each, spared(claims, dropped)) for each in todo]
        seen = set(todo)
        while todo:
            state = todo.pop()
            if update.is_done(*state[:2]):
                return True
            todo += (more := set(following(*state)) - seen)
            seen |= more
    return False
