"""Options that bound load and growth."""

from oslo_config import cfg

from bayplan.conf.units import DAY

_MIB = 2**20
_LEAST_MODEL_AGE = 900.0
_MISSED_SYNCS = 3

_CALLS: list[cfg.Opt] = [
    cfg.IntOpt(
        "max_call_size",
        default=16 * _MIB,
        min=1024,
        mutable=True,
        help="The largest RPC request, in bytes.",
    ),
    cfg.IntOpt(
        "queued_calls",
        default=512,
        min=1,
        mutable=True,
        help="How many calls of one kind may wait for a thread. Projects "
        "share one such limit, and operators have another.",
    ),
    cfg.FloatOpt(
        "queue_time",
        default=10.0,
        min=0.1,
        max=DAY,
        mutable=True,
        help="Seconds that a call may wait for a thread.",
    ),
    cfg.IntOpt(
        "project_calls",
        default=4,
        min=1,
        mutable=True,
        help="How many of a project's calls of one kind are answered at once.",
    ),
    cfg.IntOpt(
        "project_queued_calls",
        default=64,
        min=1,
        mutable=True,
        help="How many more of a project's calls of one kind may wait.",
    ),
    cfg.FloatOpt(
        "project_rate",
        default=50.0,
        min=0.001,
        mutable=True,
        help="How many calls of one kind a project may make in a second.",
    ),
    cfg.IntOpt(
        "project_burst",
        default=500,
        min=1,
        mutable=True,
        help="How many calls a project may burst above project_rate.",
    ),
    cfg.FloatOpt(
        "search_lead",
        default=5.0,
        min=0.1,
        max=DAY,
        help="A project gives up a search worker to a waiting project once "
        "it has recently used this many more seconds of search time.",
    ),
]

_ROOM: list[cfg.Opt] = [
    cfg.IntOpt(
        "project_holds",
        default=512,
        min=1,
        mutable=True,
        help="How many holds a project may have, with its plans under way.",
    ),
    cfg.IntOpt(
        "project_deployments",
        default=2000,
        min=1,
        mutable=True,
        help="How many deployments and stacks a project may have on record.",
    ),
    cfg.IntOpt(
        "project_waiting",
        default=50,
        min=0,
        mutable=True,
        help="How many of a project's requests may wait for room.",
    ),
    cfg.FloatOpt(
        "project_share",
        default=0.5,
        min=0,
        max=1,
        mutable=True,
        help="The share of the cloud's CPU or memory that a project may hold "
        "at once, and not yet use.",
    ),
    cfg.IntOpt(
        "project_slots",
        default=500,
        min=0,
        mutable=True,
        help="project_share applies only past this many held servers, so "
        "that one project can fill a small cloud.",
    ),
    cfg.FloatOpt(
        "project_average_share",
        default=0.25,
        min=0,
        max=1,
        mutable=True,
        help="The share that a project may hold on average, over about a "
        "day. Past it, the project gets no more room, and its plans that "
        "hold any are cancelled. 1 turns this off.",
    ),
    cfg.IntOpt(
        "max_pause",
        default=7 * DAY,
        min=1,
        max=365 * DAY,
        mutable=True,
        help="Seconds after which a paused plan that holds room is cancelled.",
    ),
]

_GROWTH: list[cfg.Opt] = [
    cfg.FloatOpt(
        "max_picture_age",
        min=1,
        help="Seconds since the last full read of the cloud, after which "
        "the cluster model is stale and nothing is planned. The default is "
        "three times [tracker] sync_interval, and at least 900.",
    ),
    cfg.IntOpt(
        "unsent_events",
        default=100_000,
        min=1,
        mutable=True,
        help="With this many events waiting for the broker, no request is "
        "reserved or applied.",
    ),
    cfg.IntOpt(
        "history_days",
        default=30,
        min=0,
        max=36_500,
        mutable=True,
        help="Days after which plans, runs, ended holds, idempotency keys and "
        "events are purged. 0 keeps them for ever.",
    ),
]

OPTIONS: dict[str, list[cfg.Opt]] = {"limits": [*_CALLS, *_ROOM, *_GROWTH]}


def max_model_age(conf: cfg.ConfigOpts) -> float:
    default = _MISSED_SYNCS * conf.tracker.sync_interval
    return float(conf.limits.max_picture_age or max(default, _LEAST_MODEL_AGE))
