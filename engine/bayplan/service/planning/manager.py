"""Runs the planner on the current state of the cloud. It stores nothing."""

import dataclasses
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from oslo_log import log

from bayplan.executor.driver_api import Driver
from bayplan.formats import Doc, move_plan
from bayplan.formats import plan as plan_format
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment, DeploymentKey
from bayplan.model.errors import InvalidInput, Unavailable
from bayplan.model.image import Image
from bayplan.model.move_request import NO_PROJECT
from bayplan.model.moves import Move, MovePlan
from bayplan.model.networking import Networking
from bayplan.model.plan import Plan
from bayplan.model.plan_options import DEFAULT_OPTIONS, PlanOptions
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import Amounts
from bayplan.model.stack import Stack
from bayplan.planner import fingerprint, moves, planning, verify
from bayplan.planner.budget import Budget
from bayplan.planner.verify import moves as verify_moves
from bayplan.service.planning.images import UNREAD_WARNING, Images
from bayplan.service.planning.ports import Ports
from bayplan.service.planning.resource_reader import (
    ResourceReader,
    ResourceReading,
)
from bayplan.service.planning.server_facts import ServerFacts
from bayplan.service.state.reconciler import Reconciler
from bayplan.service.state.region import Outdated, Region
from bayplan.service.state.snapshot import RegionState
from bayplan.service.workers.pool import Offload, Workers
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)

BLIND_WARNING = (
    "Bayplan's user has no role in the project, so its addresses, volumes and "
    "drift could not be read, and count as on record"
)
STALE_WARNING = (
    "some hosts or servers could not be read again, and count as last known"
)
# What a quick search gets when the call's own time is spent.
_GRACE_SECONDS = 1.0
_UNREAD = ResourceReading()
_MOST_PROBLEMS = 10


@dataclass(frozen=True)
class View:
    """A cloud to plan on, and what it was put together from."""

    cloud: Cloud
    state: RegionState
    tracked: Cloud
    quota: Amounts | None
    reading: ResourceReading

    def same_as(self, other: "View") -> bool:
        return (
            self.tracked is other.tracked
            and self.cloud.ledger is other.cloud.ledger
            and self.quota == other.quota
        )


class Request(NamedTuple):
    deployment: Deployment
    # By time.monotonic.
    deadline: float
    options: PlanOptions = DEFAULT_OPTIONS

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


class Answer(NamedTuple):
    plan: Plan
    view: View
    # Whether only the first tier of the search was run.
    quick: bool

    @property
    def fits(self) -> bool:
        return self.plan.fits

    def warning(self, text: str) -> "Answer":
        warnings = (*self.plan.warnings, text)
        plan = dataclasses.replace(self.plan, warnings=warnings)
        return self._replace(plan=plan)


def still_holds(cloud: Cloud, request: Request, plan: Plan) -> bool:
    """Judge a plan that fits on a later cloud."""
    deployment, options = request.deployment, request.options
    if isinstance(plan, MovePlan) and plan.own:
        if plan.moves and verify_moves.faults(cloud, plan):
            return False
        cloud, plan = moves.after(cloud, plan.moves), plan.own
    same = plan.fingerprint == fingerprint.of(cloud, deployment, options)
    return same and not verify.faults(cloud, deployment, plan, options)


def written(plan: Plan) -> Doc:
    return (
        move_plan.write(plan)
        if isinstance(plan, MovePlan)
        else plan_format.write(plan)
    )


class PlanningManager:
    def __init__(
        self,
        tracker: Tracker,
        region: Region,
        reconciler: Reconciler,
        workers: Workers,
        policy: PlacementPolicy,
        images: Mapping[str, Image | None] | None,
        driver: Driver | None = None,
        networking: Networking | None = None,
    ) -> None:
        self._driver = driver
        self._reader = (
            ResourceReader(region, tracker, driver) if driver else None
        )
        self._tracker, self._region = tracker, region
        self._reconciler, self._workers = reconciler, workers
        self._listed_images, self.images = images, Images(driver)
        self.ports = Ports(tracker, driver, networking)
        tracker.set_policy(policy)

    def cloud(
        self, project: str = NO_PROJECT, state: RegionState | None = None
    ) -> Cloud:
        """Return the tracker's cloud, with all that is on record."""
        return self.view(project, None, state=state).cloud

    def view(
        self,
        project: str,
        quota: Amounts | None,
        reading: ResourceReading = _UNREAD,
        state: RegionState | None = None,
    ) -> View:
        # Read the state first. A slot leaves it only after the tracker has its
        # server, so in this order the capacity is never missing from both.
        state = state or self._region.snapshot()
        tracked = self._tracker.snapshot()
        cloud = dataclasses.replace(
            tracked,
            ledger=state.ledger,
            heat=state.stacks.policy,
            images=self._listed_images,
            adopted=state.adopted,
            project_resources=dataclasses.replace(
                reading.project_resources, images=self.images.of(project)
            ),
            networking=self.ports.of(project),
            failing=self._tracker.failing_hosts(),
            unfinished=state.unfinished_hosts,
            rebuilt=reading.rebuilt,
            resized_by_hand=reading.resized_by_hand,
            quotas={project: quota} if quota else {},
            default_project=project,
        )
        return View(cloud, state, tracked, quota, reading)

    def view_for(self, project: str) -> View:
        return self.view(project, self._quota(project))

    def cloud_with_resources(self, key: DeploymentKey) -> Cloud:
        """Return the cloud, with what a deployment's servers have now."""
        reading = _UNREAD
        if self._reader:
            self._reader.identify(key)
            if recorded := self._region.snapshot().ledger.deployments.get(key):
                reading = self._reader.read(recorded)
        return self.view(key.project, None, reading).cloud

    @property
    def stale(self) -> bool:
        return self._tracker.stale

    def require_fresh(self) -> None:
        """Raise Stale unless the cluster model is fresh enough to plan on."""
        self._tracker.require_fresh()

    def saw_deletion_of(self, server: str) -> bool:
        return self._tracker.saw_deletion_of(server)

    def budget(
        self, deadline: float, project: str = NO_PROJECT, grace: bool = False
    ) -> Budget:
        """With `grace`, a quick search is allowed even past the deadline."""
        left = deadline - time.monotonic()
        if grace and left < _GRACE_SECONDS:
            return Budget(_GRACE_SECONDS, time.monotonic, quick=True)
        return Budget(
            left, time.monotonic, offload=Offload(self._workers, project)
        )

    def answer(
        self, request: Request, outdated: Answer | None = None
    ) -> Answer:
        """Plan a request. After an `outdated` plan, try a quick search."""
        project = request.deployment.project
        if outdated:
            judged = UNREAD_WARNING not in outdated.plan.warnings
            quota, reading = outdated.view.quota, outdated.view.reading
        else:
            self.require_fresh()
            reading = self._read_resources(request)
            judged = self.read_images(request.deployment)
            self.read_ports(request.deployment, reading)
            quota = self._quota(project)
        quick = bool(outdated) or request.seconds_left <= 0
        view = self.view(project, quota, reading)
        answer = self._search(request, view, quick)
        answer = answer if answer.fits else self._reconsider(request, answer)
        answer = answer if judged else answer.warning(UNREAD_WARNING)
        plan, cloud = answer.plan, answer.view.cloud
        blind = reading.blind and (
            plan.reservations
            or plan.volumes
            or request.deployment.key in cloud.members
        )
        return answer.warning(BLIND_WARNING) if blind else answer

    def read_images(self, deployment: Deployment) -> bool:
        groups = () if deployment.absent else deployment.groups.values()
        return self.images.read(deployment.project, (g.image for g in groups))

    def read_ports(
        self, deployment: Deployment, reading: ResourceReading = _UNREAD
    ) -> None:
        ledger = self._region.snapshot().ledger
        records = ledger.member_records(deployment.key)
        self.ports.read_deployment(
            deployment, records, reading.project_resources
        )

    def server_facts(self) -> ServerFacts:
        return ServerFacts(self._tracker, self.ports if self._driver else None)

    def read_stack_images(self, project: str, stack: Stack) -> None:
        servers = *stack.servers, *stack.patterns
        self.images.read(project, (server.image for server in servers))

    def preflight(
        self, request: Request, plan: Plan, user: str | None
    ) -> list[str]:
        """Say what would make a plan fail part way, beyond room and rules."""
        steps = tuple(s for s in plan.steps if not isinstance(s, Move))
        if not (steps and self._driver):
            return []
        options = request.options
        members = self._region.snapshot().members(request.deployment.key)
        found = self._driver.preflight(
            plan.project, user, steps, options.force, options.withheld, members
        )
        return list(dict.fromkeys(found))[:_MOST_PROBLEMS]

    def checked(self, request: Request, user: str | None) -> Answer:
        """Answer, or raise InvalidInput where `apply` would."""
        answer, groups = self.answer(request), request.deployment.groups
        # Such a plan is for somebody else to carry out.
        if answer.view.reading.blind or not all(
            group.image for group in groups.values()
        ):
            return answer
        if found := self.preflight(request, answer.plan, user):
            raise InvalidInput("; ".join(found))
        return answer

    def _reconsider(self, request: Request, answer: Answer) -> Answer:
        """Plan a refusal again if stale data or a quick search caused it."""
        view = self.freshened(answer.view, answer.plan)
        spent = request.seconds_left <= 0
        # A quick refusal is sound, but has no fixes.
        hasty = answer.quick and not spent
        if hasty or not view.same_as(answer.view):
            answer = self._search(request, view, quick=spent)
        if not answer.fits and self._tracker.has_failed_reads():
            return answer.warning(STALE_WARNING)
        return answer

    def freshened(self, view: View, plan: Plan) -> View:
        """Finish the reads that might overturn a plan which does not fit."""
        project, refusal = plan.project, plan.refusal
        try:
            self._tracker.refresh(thorough=True)
        except Unavailable as error:
            LOG.warning("Cannot finish the pending reads: %s", error)
            if refusal:
                raise Unavailable(
                    "the request does not seem to fit, but Nova or Placement "
                    "cannot be read to make sure"
                ) from None
        self._reconciler.settle()
        quota = view.quota
        if refusal and (
            refusal.code == "quota" or "quota" in refusal.conflict
        ):
            reread = self._tracker.quota(project, fresh=True)
            quota = quota if reread is None else reread
        return self.view(project, quota, view.reading)

    def recheck(
        self, state: RegionState, request: Request, answer: Answer
    ) -> Answer:
        """Carry an answer over to a later state, or raise Outdated."""
        project, then = request.deployment.project, answer.view
        view = self.view(project, then.quota, then.reading, state)
        if not answer.fits or view.same_as(then):
            return answer
        if not still_holds(view.cloud, request, answer.plan):
            raise Outdated
        return answer._replace(view=view)

    def _quota(self, project: str) -> Amounts:
        if (quota := self._tracker.quota(project)) is None:
            raise Unavailable("the project's quota cannot be read from Nova")
        return quota

    def _read_resources(self, request: Request) -> ResourceReading:
        """Read Neutron and Cinder, which send the tracker no notifications."""
        key = request.deployment.key
        if key in self._tracker.snapshot().claims:
            # One may have just filled a held slot.
            self._reconciler.settle(key)
        if self._reader is None:
            return _UNREAD
        self._reader.identify(key)
        self._reader.account_for(key)
        erasing = request.options.remove_storage
        return self._reader.read(request.deployment, erasing)

    def _search(self, request: Request, view: View, quick: bool) -> Answer:
        project = request.deployment.project
        facts = self.server_facts()
        while True:
            answer = self._search_once(request, view, quick)
            members = view.cloud.members.get(request.deployment.key, ())
            stuck = () if answer.fits else members
            if not facts.learn(view.cloud, answer.plan.steps, stuck):
                return answer
            view = self.view(project, view.quota, view.reading)
            view = dataclasses.replace(view, cloud=facts.added(view.cloud))
            quick = quick or request.seconds_left <= 0

    def _search_once(
        self, request: Request, view: View, quick: bool
    ) -> Answer:
        seconds = max(request.seconds_left, _GRACE_SECONDS if quick else 0)
        offload = Offload(self._workers, request.deployment.project)
        budget = Budget(seconds, time.monotonic, quick, offload)
        deployment, options = request.deployment, request.options
        if options.make_room:
            plan: Plan = moves.make_room(
                view.cloud, deployment, budget, options.make_room, options
            )
        else:
            plan = planning.plan(view.cloud, deployment, budget, options)
        if plan.undecided and offload.undecided:
            plan = dataclasses.replace(plan, undecided=offload.undecided)
        return Answer(plan, view, quick)
