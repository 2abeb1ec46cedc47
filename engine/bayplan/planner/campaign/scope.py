"""Which of a campaign's hosts can be maintained, and within what limits."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from bayplan.model.campaign import Campaign, Skipped
from bayplan.model.fleet import HostState
from bayplan.model.moves import Dependent, Stranded
from bayplan.planner import formatting
from bayplan.planner.budget import Budget
from bayplan.planner.fit.columns import Columns, Ints, Mask
from bayplan.planner.moves import in_place, stranded_servers
from bayplan.planner.moves.search_inputs import SearchInputs
from bayplan.planner.moves.search_state import SearchState
from bayplan.planner.moves.task import Task

# The hosts of one compute service, which Nova disables together. There is
# only one, except under Ironic.
Service = tuple[int, ...]


class Limits:
    """Keeps a wave to `--max-hosts`, `--max-per` and `--within`.

    The hosts that lack a level's label count as one more domain.
    """

    def __init__(self, columns: Columns, campaign: Campaign) -> None:
        # Each host's domain, with the most that a domain may have in a wave.
        self.caps: list[tuple[Ints, int]] = [
            (columns.level(level).codes, most)
            for level, most in campaign.max_per
        ]
        hosts = len(columns.fleet)
        self.caps.append(
            (np.zeros(hosts, np.int64), campaign.max_hosts or hosts)
        )
        self._taken = [Counter[int]() for _ in self.caps]
        # Each host's domain, of which a wave has only one.
        self.within = np.zeros(hosts, np.int64)
        if campaign.within:
            self.within = columns.level(campaign.within).codes
        self._entered: set[int] = set()

    def admit(self, service: Service) -> bool:
        entered = self._entered.union(self.within[list(service)].tolist())
        return len(entered) == 1 and all(
            taken[domain] + count <= most
            for (codes, most), taken in zip(
                self.caps, self._taken, strict=True
            )
            for domain, count in Counter(
                int(codes[host]) for host in service
            ).items()
        )

    def take(self, service: Service, still_open: Mask) -> None:
        """Count some hosts, and close each domain that they fill."""
        if not self._entered:
            self._entered.add(int(self.within[service[0]]))
            still_open &= self.within == self.within[service[0]]
        for (codes, most), taken in zip(self.caps, self._taken, strict=True):
            for domain in codes[list(service)].tolist():
                taken[domain] += 1
                if taken[domain] == most:
                    still_open &= codes != domain

    def waves_by_host(self, pending: Mask) -> Ints:
        """Return how many waves the slowest of each host's domains needs."""
        needs = np.zeros(len(pending), np.int64)
        for codes, most in self.caps:
            sizes = np.bincount(codes[pending], minlength=len(codes) + 1)
            np.maximum(needs, -(-sizes[codes] // most), out=needs)
        return needs * pending

    def least_waves(self, pending: Mask) -> int:
        """Bound the waves by the limits alone."""
        sizes = np.bincount(self.within[pending])
        in_turn = -(-sizes // self.caps[-1][1])
        return int(max(self.waves_by_host(pending).max(), in_turn.sum()))


class Scope:
    """The services to maintain, and the hosts that are skipped."""

    def __init__(
        self,
        inputs: SearchInputs,
        names: Collection[str],
        campaign: Campaign,
        budget: Budget,
    ) -> None:
        self.skipped: list[Skipped] = []
        self.stranded: list[Stranded] = []
        self.dependents: list[Dependent] = []
        # The servers that no host could take, and that are stopped in place.
        self.staying: set[str] = set()
        # The stranded servers again, by service, each with its cloud's drain.
        self.stuck: list[tuple[Task, Sequence[Stranded]]] = []
        # By its first host.
        self.services: dict[int, Service] = {}
        self._inputs, fleet = inputs, inputs.cloud.fleet
        wanted = set(names) - campaign.done
        nodes: dict[str, list[int]] = {}
        for at, host in enumerate(fleet.hosts):
            nodes.setdefault(host.service or host.name, []).append(at)
        limits = Limits(inputs.columns, campaign)
        for name, hosts in nodes.items():
            named = tuple(h for h in hosts if inputs.name(h) in wanted)
            if not named:
                continue
            if any(fleet.hosts[h].state is HostState.DOWN for h in named):
                why = "is down: bring it back, or evacuate it with repair"
                self.skip(named, "down", why)
            elif len(named) < len(hosts) or not limits.admit(named):
                why = (
                    f"shares the compute service {name} with other nodes, and "
                    f"all {len(hosts):,} would have to be in one wave"
                )
                self.skip(named, "shared-service", why)
            else:
                self.services[named[0]] = named
        self._skip_those_needed()
        self._skip_those_with_immovable_servers(budget)

    def skip(
        self, service: Service, code: str, why: str, proved: bool = True
    ) -> None:
        self.services.pop(service[0], None)
        for name in map(self._inputs.name, service):
            self.skipped.append(Skipped(name, code, f"{name} {why}.", proved))

    def strand(
        self,
        service: Service,
        task: Task,
        servers: Sequence[Stranded],
        proved: bool = True,
    ) -> None:
        self.stranded += servers
        self.stuck.append((task, servers))
        verb = "cannot be emptied" if proved else "was not emptied"
        names = formatting.listed([server.id for server in servers])
        self.skip(service, "stranded", f"{verb} of {names}", proved)

    def names(self, services: Iterable[Service]) -> list[str]:
        return [self._inputs.name(host) for each in services for host in each]

    def _skip_those_needed(self) -> None:
        names = self.names(self.services.values())
        self.dependents += stranded_servers.dependents(
            self._inputs.cloud, names
        )
        needed = {each.host for each in self.dependents}
        for service in list(self.services.values()) if needed else ():
            if needed.intersection(self.names([service])):
                self.skip(service, "still-needed", "is still needed")

    def _skip_those_with_immovable_servers(self, budget: Budget) -> None:
        """No earlier wave changes which hosts could ever take a server."""
        for service in list(self.services.values()):
            if budget.left <= 0:
                return
            task = Task(self._inputs, self.names([service]))
            keys = [k for k in task.to_place if not task.allowed(k).any()]
            if not keys:
                continue
            state = SearchState(task)
            stuck = [stranded_servers.explained(state, k, True) for k in keys]
            if len(in_place.among(task, stuck)) == len(keys):
                self.staying.update(keys)
            else:
                self.strand(service, task, stuck)
