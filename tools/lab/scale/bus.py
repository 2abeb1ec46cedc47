"""Time oslo.messaging, with native threads, on the lab's RabbitMQ."""

import argparse
import itertools
import json
import logging
import multiprocessing
import statistics
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import oslo_messaging as messaging
from oslo_config import cfg

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from labctl import LabError  # noqa: E402
from labctl.processes import cpu_seconds  # noqa: E402
from labctl.settings import SOURCE, Settings  # noqa: E402
from measure import measured  # noqa: E402

PROCESSES = multiprocessing.get_context("spawn")
BROKER = ("rabbitmq",)


def connect(factory, options, threads=None):
    """A transport, with `options` laid over [oslo_messaging_rabbit]."""
    logging.basicConfig(level=logging.ERROR)
    messaging.set_transport_defaults(control_exchange="scale")
    conf = cfg.ConfigOpts()
    conf([], default_config_files=[], default_config_dirs=[])
    factory(conf, Settings.load().transport_url)  # registers the options
    for name, value in options.items():
        conf.set_override(name, value, "oslo_messaging_rabbit")
    if threads:
        conf.register_opts(messaging.server._pool_opts)
        conf.set_override("executor_thread_pool_size", threads)
    return factory(
        conf, Settings.load().transport_url
    )  # some are read only here


class Echo:
    def echo(self, context, text):
        return text

    def cpu(self, context):
        return time.process_time()


def serve(topic, options, ready):
    server = messaging.get_rpc_server(
        connect(messaging.get_rpc_transport, options),
        messaging.Target(topic=topic, server="echo"),
        [Echo()],
        executor="threading",
    )
    server.start()
    ready.set()
    time.sleep(600)


def rpc(args):
    """Echo calls to a server in another process."""
    topic, ready = f"scale-{uuid.uuid4().hex}", PROCESSES.Event()
    options = args.options | {"amqp_auto_delete": True}
    server = PROCESSES.Process(
        target=serve, args=(topic, options, ready), daemon=True
    )
    server.start()
    if not ready.wait(30):
        raise LabError("the echo server did not start; see `lab status`")
    client = messaging.get_rpc_client(
        connect(messaging.get_rpc_transport, options),
        messaging.Target(topic=topic),
        timeout=20,
    )

    def calls(text, count):
        times, deadline = [], time.monotonic() + args.seconds
        while len(times) < count and time.monotonic() < deadline:
            began = time.perf_counter()
            client.call({}, "echo", text=text)
            times.append(time.perf_counter() - began)
        return times

    for threads, size in itertools.product((1, 8), (10, 100_000)):
        with ThreadPoolExecutor(threads) as pool:
            texts = ["x" * size] * threads
            list(
                pool.map(calls, texts, [20] * threads)
            )  # opens the connections
            used = client.call({}, "cpu")
            with measured(
                f"echo, {size} bytes, {threads} threads", BROKER
            ) as figures:
                began = time.perf_counter()
                counts = [args.count // threads] * threads
                times = list(itertools.chain(*pool.map(calls, texts, counts)))
                rate = len(times) / (time.perf_counter() - began)
                cuts = statistics.quantiles(times, n=100)
                figures.update(
                    calls=len(times),
                    per_s=round(rate),
                    p50_ms=round(cuts[49] * 1000, 2),
                    p99_ms=round(cuts[98] * 1000, 2),
                    server_cpu_s=round(client.call({}, "cpu") - used, 2),
                )


class Counter:
    """An endpoint that only counts, for a plain or a batch listener."""

    def __init__(self, wanted):
        self.wanted, self.seen, self.done = wanted, 0, threading.Event()

    def info(self, *arguments):
        self.seen += len(arguments[0]) if len(arguments) == 1 else 1
        if self.seen >= self.wanted:
            self.done.set()


def peak_mib():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def consume(topic, options, batch, count, seconds):
    transport = connect(
        messaging.get_notification_transport, options, threads=1
    )
    counter = Counter(count)
    common = (
        transport,
        [messaging.Target(topic=topic)],
        [counter],
        "threading",
    )
    if batch:
        listener = messaging.get_batch_notification_listener(
            *common, batch_size=batch, batch_timeout=1
        )
    else:
        listener = messaging.get_notification_listener(*common)
    prefetch = options["rabbit_qos_prefetch_count"]
    with measured(
        f"consume, prefetch {prefetch}, batch {batch}", BROKER
    ) as figures:
        began = time.perf_counter()
        listener.start()
        counter.done.wait(seconds)
        figures.update(
            messages=counter.seen,
            per_s=round(counter.seen / (time.perf_counter() - began)),
            peak_mib=peak_mib(),
        )
    listener.stop()
    listener.wait()


def notifications(args):
    """Fill a queue with instance.update notifications, then drain it."""
    lines = (SOURCE / "captures/notifications.jsonl").read_text().splitlines()
    payloads = [
        message["payload"]
        for message in map(json.loads, lines)
        if message["event_type"] == "instance.update"
    ]
    size = round(
        statistics.mean(len(json.dumps(payload)) for payload in payloads)
    )
    options = args.options | {"amqp_auto_delete": True}
    for prefetch, batch in args.case or (
        (0, 0),
        (100, 0),
        (0, 100),
        (100, 100),
    ):
        topic = f"scale-{uuid.uuid4().hex}"
        # A new one each time: the exchange goes away with the last queue.
        transport = connect(messaging.get_notification_transport, options)
        notifier = messaging.Notifier(
            transport, "scale", "messagingv2", topics=[topic], retry=0
        )
        with measured("publish", BROKER) as figures:
            for payload in itertools.islice(
                itertools.cycle(payloads), args.count
            ):
                notifier.info({}, "instance.update", payload)
            figures.update(messages=args.count, payload_bytes=size)
        consumer = PROCESSES.Process(
            target=consume,
            daemon=True,
            args=(
                topic,
                options | {"rabbit_qos_prefetch_count": prefetch},
                batch,
                args.count,
                args.seconds,
            ),
        )
        consumer.start()
        consumer.join(args.seconds + 30)
        consumer.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verb", choices=("rpc", "notifications"))
    parser.add_argument(
        "--count", type=int, default=2000, help="messages in a series"
    )
    parser.add_argument(
        "--seconds", type=float, default=10, help="limit for a series"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an option of [oslo_messaging_rabbit]",
    )
    parser.add_argument(
        "--case",
        action="append",
        nargs=2,
        type=int,
        metavar=("PREFETCH", "BATCH"),
        help="a listener; 0 for no limit, no batch",
    )
    args = parser.parse_args()
    args.options = dict(setting.split("=", 1) for setting in args.set)
    try:
        if not cpu_seconds("rabbitmq"):
            raise LabError("RabbitMQ is not running; see `lab status`")
        (rpc if args.verb == "rpc" else notifications)(args)
    except LabError as error:
        sys.exit(f"scale: {error}")


if __name__ == "__main__":
    main()
