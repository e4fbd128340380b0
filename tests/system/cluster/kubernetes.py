"""kubectl and Helm, as a user runs them."""

import json
import os
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import support
from hosting import python
from support import eventually

# The test process, as pods see it.
HOST = "10.244.0.1"
IMAGE = "localhost/sqs-bridge:test"


def run(*command, stdin=None):
    result = subprocess.run(command, input=stdin, text=True, capture_output=True, timeout=300)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def buildah(scratch, *arguments):
    return run("buildah", "--root", scratch / "storage", "--storage-driver", "vfs", *arguments)


def build_and_load(folder, name, scratch):
    """Builds the Dockerfile in a folder, and gives the image to the cluster."""
    buildah(scratch, "build", "--isolation", "chroot", "--pull=never", "-t", name, folder)
    buildah(scratch, "push", name, f"docker-archive:{folder}/image.tar:{name}")
    run(support.ROOT / "scripts/cluster.sh", "load-image", folder / "image.tar")


def refusal(call):
    """The output of a command that must fail."""
    try:
        call()
    except AssertionError as error:
        return str(error)
    raise AssertionError("it was accepted")


def can(user, *action):
    return subprocess.run(["kubectl", "auth", "can-i", "--quiet", "--as", user, *action]).returncode == 0


def kill_container(pod):
    """SIGKILL through the test cluster's own containerd, as even a forced delete sends SIGTERM first."""
    socket = Path(os.environ["KUBECONFIG"]).parents[1] / "containerd.sock"
    container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    run("ctr", "--address", socket, "--namespace", "k8s.io", "tasks", "kill", "--signal", "KILL", container)


class Namespace:
    def __init__(self, name):
        self.name = name

    def kubectl(self, *arguments, stdin=None):
        return run("kubectl", "--namespace", self.name, *arguments, stdin=stdin)

    def apply(self, *objects, options=()):
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("apply", "-f", "-", *options, stdin=manifest)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def edit(self, binding, spec):
        self.kubectl("patch", "qb", binding, "--type=merge", "-p", json.dumps({"spec": spec}))

    def shows(self, binding, kind, status, reason):
        """Waits for a condition of the current generation, and gives its message."""

        def check():
            found = self.get("qb", binding)
            conditions = {each["type"]: each for each in found.get("status", {}).get("conditions", [])}
            condition = conditions.get(kind, {})
            actual = [condition.get(field) for field in ("status", "reason", "observedGeneration")]
            assert actual == [status, reason, found["metadata"]["generation"]], conditions
            return condition["message"]

        return eventually(check)

    def ready(self, binding):
        self.shows(binding, "Ready", "True", "Polling")

    def pollers(self, binding):
        """Its pods that are not being deleted."""
        return self.pods_of(f"{binding}-sqs-poller")

    def pods_of(self, deployment):
        pods = self.get("pods", "-l", f"sqsbridge.io/poller={deployment}")["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def pod_names(self):
        """Those that are draining included."""
        return set(self.kubectl("get", "pods", "-o", "name").split())

    def metric(self, binding, name):
        lines = [line for pod in self.pollers(binding) for line in fetch(pod, "/metrics").splitlines()]
        return sum(float(line.split()[-1]) for line in lines if line.startswith((f"sqs_bridge_{name}{{", f"{name} ")))


def fetch(pod, path, port=9090):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{pod['status']['podIP']}:{port}{path}", timeout=10) as response:
        return response.read().decode()


def service(name, **spec):
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def binding(name, queue_url, target_url, metadata=None, **spec):
    return support.binding(name, {"queue": {"url": queue_url}, "target": {"url": target_url}} | spec, **metadata or {})


def borrowing_deployment(name, command, replicas=1):
    """No Python image can be pulled here, so its pods borrow this machine's programs, read-only."""
    container = {
        "name": name,
        "image": "localhost/busybox:test",
        "command": ["chroot", "/machine", *map(str, command)],
        "env": [{"name": "PYTHONPATH", "value": str(support.ROOT / "tests/system")}],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
        "volumeMounts": [{"name": "machine", "mountPath": "/machine", "readOnly": True}],
    }
    pod = {"containers": [container], "volumes": [{"name": "machine", "hostPath": {"path": "/"}}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod | {"terminationGracePeriodSeconds": 5}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def python_deployment(name, script, *arguments, replicas=1):
    return borrowing_deployment(name, [sys.executable, "-B", Path(__file__).with_name(script), *arguments], replicas)


def hosted_function(folder, handler, workers, replicas=2, options=()):
    """The Deployment and Service `f`: pods that run a Python handler, with the host as their PID 1."""
    host = [support.BINARY, "host", f"--workers={workers}", *options, "--", *python(handler)]
    deployment = borrowing_deployment("f", ["/usr/bin/env", "-C", folder, *host], replicas)
    deployment["spec"]["template"]["metadata"]["labels"]["sqsbridge.io/host"] = "true"
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    container["readinessProbe"] = {"httpGet": {"path": "/readyz", "port": "http"}, "periodSeconds": 1}
    return deployment, service("f", selector={"app": "f"}, ports=[{"port": 80, "targetPort": "http"}])


def leader():
    return Namespace("sqs-bridge").get("lease", "sqs-bridge")["spec"].get("holderIdentity", "")


@contextmanager
def dropping(*rule):
    """Drops the packets that match, inside the cluster's own network namespace."""
    run("iptables", "-I", *rule, "-j", "DROP")
    try:
        yield
    finally:
        run("iptables", "-D", *rule, "-j", "DROP")
