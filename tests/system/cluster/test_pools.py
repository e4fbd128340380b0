"""Many bindings in one pod. `pytest -s` shows the figures, which are for a release build."""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import support
from kubernetes import HOST, binding, fetch
from support import depth, eventually

MEMBERS = 200
FLOOD = int(os.environ.get("FLOOD", 5000))
IDLE_SECONDS = float(os.environ.get("IDLE_SECONDS", 0))
POOL = {"pool": "shop"}


def values(pod, metric):
    return [float(value) for value in re.findall(rf"^{metric}(?:{{.*}})? (\S+)$", fetch(pod, "/metrics"), re.M)]


@contextmanager
def function_of_its_own():
    """In another process, so that its calls do not hold up the threads that time the lone messages."""
    script = f"import support\nwith support.function(lambda _: None, '{HOST}') as url: input(url + '\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with support.process(sys.executable, "-Bc", script, cwd=support.ROOT / "tests/system", **pipes) as child:
        yield child.stdout.readline().strip()


def test_two_hundred_members_share_a_pod_and_none_disturbs_another(namespace, sqs):
    urls = [sqs.create_queue(QueueName=f"{namespace.name}-{number}")["QueueUrl"] for number in range(MEMBERS)]
    arrived, let_go = {}, threading.Event()

    def handler(event):
        body = event["Records"][0]["body"]
        arrived[body] = time.monotonic()
        if body.startswith("hang"):
            let_go.wait(600)

    with support.function(handler, HOST) as function, function_of_its_own() as flooded:
        start, target = time.monotonic(), {"url": function, "timeout": "10m"}
        namespace.apply(
            *(binding(f"b{number}", url, function, target=target, pods=POOL) for number, url in enumerate(urls))
        )
        eventually(lambda: namespace.kubectl("get", "qb").count("Polling") == MEMBERS, seconds=180)
        print(f"all are Ready {time.monotonic() - start:.0f} s after kubectl started")
        (pod,) = namespace.get("pods")["items"]
        if IDLE_SECONDS:
            before = sum(values(pod, "sqs_bridge_sqs_calls_total"))
            time.sleep(IDLE_SECONDS)
            calls = (sum(values(pod, "sqs_bridge_sqs_calls_total")) - before) / MEMBERS / IDLE_SECONDS * 60
            mebibytes = values(pod, "process_resident_memory_bytes")[0] / 2**20
            print(f"idle: {mebibytes:.0f} MiB, and {calls:.1f} calls a minute each")

        namespace.edit("b0", {"suspend": True, "target": {"url": flooded}})
        namespace.shows("b0", "Ready", "True", "Suspended")
        support.send_all(sqs, urls[0], ["flood"] * FLOOD)
        support.send_all(sqs, urls[1], ["hang" + " " * 100_000] * 100)
        namespace.edit("b0", {"suspend": False})
        eventually(lambda: depth(sqs, urls[0])[0] < FLOOD)
        delays = []
        while not delays or depth(sqs, urls[0]) != (0, 0):
            body, sent = f"lone {len(delays)}", time.monotonic()
            sqs.send_message(QueueUrl=urls[2], MessageBody=body)
            delays.append(eventually(lambda body=body: arrived.get(body)) - sent)
            assert len(delays) < 2000
        print(f"{len(delays)} lone messages took at most {max(delays) * 1000:.0f} ms during a flood of {FLOOD}")
        let_go.set()

        namespace.apply(binding("odd", urls[3], function, pods=POOL | {"priorityClassName": "other"}))
        assert "spec.pods.priorityClassName" in namespace.shows("odd", "Stalled", "True", "PoolMismatch")
        namespace.kubectl("delete", "qb", "b0")
        eventually(lambda: 'binding="b0"' not in fetch(pod, "/metrics"))
        namespace.ready("b1")
        (same,) = namespace.get("pods")["items"]
        assert (same["metadata"]["uid"], same["status"]["containerStatuses"][0]["restartCount"]) == (
            pod["metadata"]["uid"],
            0,
        )

    namespace.kubectl("delete", "--raw", f"/apis/sqsbridge.io/v1alpha1/namespaces/{namespace.name}/queuebindings")
    eventually(lambda: not namespace.get("deployments")["items"] and not namespace.pods_of("shop-sqs-pool"))
