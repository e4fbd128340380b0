"""A steady load on realistic queues, while everything fails or is edited in turn. `scripts/test soak` runs it.

Two bindings have pods of their own, and two share a pool. All four scale the one function.
"""

import itertools
import json
import os
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

import pytest
import support
from hosting import HANDLERS
from kubernetes import HOST, Namespace, dropping, fetch, hosted_function, kill_container, leader
from support import depth, eventually

MINUTES = float(os.environ.get("SOAK_MINUTES", 20))
GROUPS = 200
PAUSE = OUTAGE = 25
# A duplicate is put down to a kill if its earlier delivery was at most this long before it.
BLAME_SECONDS = 10


# For each binding, its queue and the messages that are sent to it each second.
LOADS = {
    "standard": ("soak", 300),
    "fifo": ("soak.fifo", 200),
    "pooled": ("pooled", 100),
    "pooled-fifo": ("pooled.fifo", 50),
}


@pytest.fixture
def sqs():
    with support.embedded_queue(HOST, "--realistic") as endpoint:
        yield support.sqs_client(endpoint)


def padded(number):
    return f"{number:<200}"


def fifo_entry(number):
    return {
        "MessageBody": padded(number),
        "MessageGroupId": str(number % GROUPS),
        "MessageDeduplicationId": str(number),
    }


def by_age(pods):
    running = [
        pod for pod in pods if "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] == "Running"
    ]
    return sorted(running, key=lambda pod: (pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]))


def resident_mib(pod):
    line = next(line for line in fetch(pod, "/metrics").splitlines() if line.startswith("process_resident"))
    return round(float(line.split()[1]) / 2**20)


class Faults:
    """The oldest pod of each binding outside the pool is spared, so that its memory can be watched."""

    def __init__(self, namespace, sqs):
        self.namespace, self.sqs_port = namespace, sqs.meta.endpoint_url.rsplit(":", 1)[1]
        self.kills, self.counts = [], Counter()

    def pods(self, name):
        if name == "f":
            return by_age(self.namespace.get("pods", "-l", "app=f")["items"])
        return by_age(self.namespace.pods_of("shop-sqs-pool") if name == "pool" else self.namespace.pollers(name))

    def edit_all(self):
        self.counts["edit"] += len(LOADS)
        for name in LOADS:
            self.namespace.edit(name, {"batchSize": [10, 8, 9][self.counts["edit"] % 3]})

    def delete(self, name):
        self.namespace.kubectl("delete", "pod", self.pods(name)[-1]["metadata"]["name"], "--wait=false")

    def kill(self, name):
        pod, before = self.pods(name)[-1], time.time()
        kill_container(pod)
        self.kills.append((before, time.time()))
        # A new pod, since the kubelet waits ever longer to restart a container.
        self.namespace.kubectl("delete", "pod", pod["metadata"]["name"], "--wait=false")

    def kill_leader(self, _):
        controller, name = Namespace("sqs-bridge"), leader().split("_")[0]
        kill_container(controller.get("pod", name))
        controller.kubectl("delete", "pod", name, "--wait=false")

    def cut_off(self, name):
        with dropping("INPUT", "-i", "cni0", "-p", "tcp", "--dport", self.sqs_port if name == "SQS" else "6443"):
            time.sleep(OUTAGE)

    def in_turn(self):
        both = [(fault, name) for fault in (self.kill, self.delete) for name in ("standard", "fifo", "pool", "f")]
        for fault, name in itertools.cycle(
            [*both, (self.kill_leader, ""), (self.cut_off, "API"), (self.cut_off, "SQS")]
        ):
            self.edit_all()
            fault(name)
            self.counts[f"{fault.__name__} {name}"] += 1
            yield


def test_soak(open_namespace, sqs, tmp_path):
    namespace, journal = open_namespace, tmp_path / "journal"
    urls, dead = {}, {}
    for name, (queue, _) in LOADS.items():
        attributes = {"FifoQueue": "true"} if queue.endswith(".fifo") else {}
        dead[name] = sqs.create_queue(QueueName=f"dead-{queue}", Attributes=attributes)["QueueUrl"]
        policy = json.dumps({"deadLetterTargetArn": support.arn_of(sqs, dead[name]), "maxReceiveCount": 5})
        attributes |= {"VisibilityTimeout": "90", "RedrivePolicy": policy}
        urls[name] = sqs.create_queue(QueueName=queue, Attributes=attributes)["QueueUrl"]
    deployment, service = hosted_function(HANDLERS, "plain.journal", workers=4)
    pod = deployment["spec"]["template"]["spec"]
    pod["volumes"].append({"name": "journal", "hostPath": {"path": str(tmp_path)}})
    pod["containers"][0]["volumeMounts"].append({"name": "journal", "mountPath": f"/machine{tmp_path}"})
    pod["containers"][0]["env"].append({"name": "JOURNAL", "value": str(journal)})
    scale = {"deployment": "f", "minReplicas": 2, "maxReplicas": 4, "callsPerPod": 4}
    namespace.apply(deployment, service)
    for name, url in urls.items():
        pods = {"pool": "shop"} if name.startswith("pooled") else {"minReplicas": 2}
        target = {"service": {"name": "f"}, "scale": scale}
        namespace.apply(support.binding(name, {"queue": {"url": url}, "target": target, "pods": pods}))
    for name in ["f", "standard-sqs-poller", "fifo-sqs-poller", "shop-sqs-pool"]:
        namespace.kubectl("wait", "--for=create", f"deployment/{name}")
        namespace.kubectl("rollout", "status", f"deployment/{name}", "--timeout=2m")

    faults, memory, end = Faults(namespace, sqs), defaultdict(list), time.monotonic() + MINUTES * 60
    spared = {name: faults.pods(name)[0] for name in ("standard", "fifo")}
    with ExitStack() as loads:
        numbers_sent = {
            queue: loads.enter_context(support.load(sqs, urls[name], rate, fifo_entry if "fifo" in name else padded))
            for name, (queue, rate) in LOADS.items()
        }
        turns = faults.in_turn()
        while time.sleep(PAUSE) or time.monotonic() < end:
            next(turns)
            for name, pod in spared.items():
                memory[name].append(resident_mib(pod))
            print(
                f"{len(faults.pods('f'))} function pods; depths {[depth(sqs, url) for url in urls.values()]}",
                flush=True,
            )
    eventually(lambda: all(depth(sqs, url) == (0, 0) for url in urls.values()), seconds=300)

    last_seen, next_in_group, duplicates, unexplained, out_of_order = {}, Counter(), 0, [], []
    for at, queue, *numbers in map(str.split, journal.read_text().splitlines()):
        for number in map(int, numbers):
            if earlier := last_seen.get((queue, number)):
                duplicates += 1
                if not any(before - BLAME_SECONDS <= earlier <= after + 1 for before, after in faults.kills):
                    unexplained.append((queue, number, earlier, at))
            last_seen[queue, number] = float(at)
            position, group = divmod(number, GROUPS)
            if queue.endswith(".fifo"):
                out_of_order += [number] * (position > next_in_group[queue, group])
                next_in_group[queue, group] = position + 1
    sent = {(queue, number) for queue, numbers in numbers_sent.items() for number in numbers}
    lost = sent - last_seen.keys()
    print(f"faults: {dict(faults.counts)}\nresident MiB at each fault: {dict(memory)}")
    print(f"{len(sent)} sent, {len(lost)} lost, {len(out_of_order)} out of order")
    print(f"{duplicates} duplicates, {len(unexplained)} not from a kill")
    dead_letters = sum(sum(depth(sqs, url)) for url in dead.values())
    print(f"{dead_letters} dead letters")
    assert (len(lost), out_of_order[:10], unexplained[:10], dead_letters) == (0, [], [], 0)
    assert len(sent) >= 30_000 * MINUTES
