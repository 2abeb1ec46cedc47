"""Plans on the present state of the cloud. It holds and stores nothing."""

import dataclasses
import time
from dataclasses import dataclass
from typing import NamedTuple

from oslo_log import log

from bayplan.executor.task import Performer
from bayplan.formats import Doc, moves
from bayplan.formats import plan as plan_format
from bayplan.model.cloud import Cloud
from bayplan.model.deployment import Deployment
from bayplan.model.errand import NO_PROJECT
from bayplan.model.errors import Unavailable
from bayplan.model.estate import Estate
from bayplan.model.intent import PLAIN, Intent
from bayplan.model.moves import MovePlan
from bayplan.model.plan import Plan
from bayplan.model.policy import PlacementPolicy
from bayplan.model.resources import Amounts
from bayplan.planner import basis, planning, repair, verify
from bayplan.planner.budget import Budget
from bayplan.planner.verify import moves as verify_moves
from bayplan.service.books import Books
from bayplan.service.keeper import Keeper
from bayplan.service.workers import Offload, Workers
from bayplan.tracker.tracker import Tracker

LOG = log.getLogger(__name__)

QUOTA_WARNING = "the project's quota could not be read, and was not checked"
BLIND_WARNING = (
    "Bayplan's user has no role in the project, so its addresses and volumes "
    "could not be read, and count as on record"
)
STALE_WARNING = (
    "some hosts or servers could not be read again, and count as last known"
)
# What a quick search gets when the call's own time is spent.
_GRACE_SECONDS = 1.0


@dataclass(frozen=True)
class View:
    """A cloud to plan on, and what it was put together from."""

    cloud: Cloud
    picture: Cloud
    quota: Amounts | None

    def same_as(self, other: "View") -> bool:
        return (
            self.picture is other.picture
            and self.cloud.ledger is other.cloud.ledger
            and self.quota == other.quota
        )


class Request(NamedTuple):
    deployment: Deployment
    # By time.monotonic.
    deadline: float
    intent: Intent = PLAIN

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
    deployment, intent = request.deployment, request.intent
    if isinstance(plan, MovePlan) and plan.own:
        if plan.moves and verify_moves.faults(cloud, plan):
            return False
        cloud, plan = repair.after(cloud, plan.moves), plan.own
    return plan.basis == basis.of(cloud, deployment, intent) and not (
        verify.faults(cloud, deployment, plan, intent)
    )


def written(plan: Plan) -> Doc:
    return (
        moves.write(plan)
        if isinstance(plan, MovePlan)
        else plan_format.write(plan)
    )


class Adviser:
    def __init__(
        self,
        tracker: Tracker,
        books: Books,
        keeper: Keeper,
        workers: Workers,
        policy: PlacementPolicy,
        images: frozenset[str] | None,
        performer: Performer | None = None,
    ) -> None:
        self._performer = performer
        self._tracker = tracker
        self._books = books
        self._keeper = keeper
        self._workers = workers
        self._policy = policy
        self._images = images

    def view(
        self, project: str, quota: Amounts | None, estate: Estate | None = None
    ) -> View:
        # The ledger first. A slot leaves it only after its server is in the
        # picture, so in this order their room is never missing from both.
        ledger = self._books.ledger()
        picture = self._tracker.snapshot()
        cloud = dataclasses.replace(
            picture,
            ledger=ledger,
            policy=self._policy,
            heat=self._books.stacks.policy,
            images=self._images,
            estate=estate or Estate(),
            quotas={project: quota} if quota else {},
            default_project=project,
        )
        return View(cloud, picture, quota)

    def view_for(self, project: str) -> View:
        return self.view(project, self._tracker.quota(project))

    @property
    def stale(self) -> bool:
        return self._tracker.stale

    def require_fresh(self) -> None:
        """Raise Stale, unless the picture is fit to decide on."""
        self._tracker.require_fresh()

    def budget(
        self, deadline: float, project: str = NO_PROJECT, patient: bool = False
    ) -> Budget:
        """A `patient` one has time for a quick search, however late it is."""
        left = deadline - time.monotonic()
        if patient and left < _GRACE_SECONDS:
            return Budget(_GRACE_SECONDS, time.monotonic, quick=True)
        return Budget(
            left, time.monotonic, offload=Offload(self._workers, project)
        )

    def answer(self, request: Request) -> Answer:
        self.require_fresh()
        project, estate = request.deployment.project, self._estate(request)
        view = self.view(project, self._tracker.quota(project), estate)
        answer = self._search(request, view, quick=request.seconds_left <= 0)
        answer = answer if answer.fits else self.reconsider(request, answer)
        blind = estate is None and (
            answer.plan.reservations or answer.plan.volumes
        )
        return answer.warning(BLIND_WARNING) if blind else answer

    def reconsider(self, request: Request, answer: Answer) -> Answer:
        """Make sure that a no is not owed to old news or to haste."""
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
        self._keeper.settle()
        quota = view.quota
        if refusal and (
            refusal.code == "quota" or "quota" in refusal.conflict
        ):
            reread = self._tracker.quota(project, fresh=True)
            quota = quota if reread is None else reread
        return self.view(project, quota, view.cloud.estate)

    def recheck(self, request: Request, answer: Answer) -> Answer:
        """Carry a plan that fits over to the present, or quickly make another.

        It reads no API, since the committer calls it under the lock.
        """
        deployment = request.deployment
        view = self.view(
            deployment.project, answer.view.quota, answer.view.cloud.estate
        )
        if view.same_as(answer.view):
            return answer
        if not still_holds(view.cloud, request, answer.plan):
            return self._search(request, view, quick=True)
        return answer._replace(view=view)

    def _estate(self, request: Request) -> Estate | None:
        """Neutron and Cinder send no news, so each request reads them."""
        ledger, deployment = self._books.ledger(), request.deployment
        recorded = ledger.deployments.get(deployment.key)
        groups = [
            *deployment.groups.values(),
            *(recorded.groups.values() if recorded else ()),
        ]
        had = ledger.roster(deployment.key).belongings.values()
        addresses = (
            any(g.reserving for g in groups)
            or any(b.ports for b in had)
            # A failed step's port is on no record, if its rollback failed too.
            or deployment.absent
        )
        storage = (
            any(g.disk for g in groups)
            or any(b.volume for b in had)
            or (request.intent.remove_storage and deployment.absent)
        )
        if self._performer is None:
            return Estate()
        wanted = () if deployment.absent else deployment.groups.values()
        return self._performer.estate(
            deployment.project, wanted, addresses, storage
        )

    def _search(self, request: Request, view: View, quick: bool) -> Answer:
        seconds = max(request.seconds_left, _GRACE_SECONDS if quick else 0)
        offload = Offload(self._workers, request.deployment.project)
        budget = Budget(seconds, time.monotonic, quick, offload)
        deployment, intent = request.deployment, request.intent
        if intent.make_room:
            plan: Plan = repair.make_room(
                view.cloud, deployment, budget, intent.make_room, intent
            )
        else:
            plan = planning.plan(view.cloud, deployment, budget, intent)
        if plan.doubt and offload.doubt:
            plan = dataclasses.replace(plan, doubt=offload.doubt)
        answer = Answer(plan, view, quick)
        return answer.warning(QUOTA_WARNING) if view.quota is None else answer
