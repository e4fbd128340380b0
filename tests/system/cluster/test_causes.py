"""Each cause of trouble reaches `kubectl get qb` and an Event, and goes by itself. `pytest -s` shows how soon."""

import time
from http import HTTPStatus

import support
from faulty_queue import HANG
from kubernetes import HOST, binding, dropping, refusal, run, service
from support import depth, eventually


def wait_for_reasons(namespace, expected):
    start, waiting = time.monotonic(), dict(expected)

    def all_shown():
        rows = [line.split() for line in namespace.kubectl("get", "qb", "--no-headers").splitlines()]
        for name, *columns in rows:
            if waiting.get(name) in columns:
                print(f"{name}: {waiting.pop(name)} after {time.monotonic() - start:.0f} s")
        assert not waiting, rows
        return True

    eventually(all_shown, seconds=120)


def test_each_cause_is_shown_and_clears(namespace, sqs, faulty):
    replies = {"refusing": HTTPStatus(503), "failing": HTTPStatus(500), "garbled": "OK"}
    keys = ["--from-literal=AWS_ACCESS_KEY_ID=dummy", "--from-literal=AWS_SECRET_ACCESS_KEY=dummy"]
    header = {"name": "Authorization", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "AWS_ACCESS_KEY_ID"}}}
    namespace.apply(service("ports", ports=[{"name": "web", "port": 80}, {"name": "admin", "port": 81}]))

    with support.function(lambda event: replies.get(event["Records"][0]["body"]), HOST) as function:

        def case(name, fault=None, **spec):
            return binding(name, faulty.url(name, fault, VisibilityTimeout="2"), function, **spec)

        cases = {
            "AccessDenied": case("denied", "AccessDenied"),
            "KmsError": case("kms", "KmsAccessDenied"),
            "QueueNotFound": binding("queue", f"{sqs.meta.endpoint_url}/000000000000/late", function),
            "NoCredentials": case("keys", auth={"secretRef": {"name": "keys"}}),
            "SecretUnusable": case("secret", target={"url": function, "headers": [header]}),
            "ServiceNotFound": case("service", target={"service": {"name": "late"}}),
            "PortNotFound": case("port", target={"service": {"name": "ports", "port": "http"}}),
            "TargetRefusing": case("refusing"),
            "TargetFailing": case("failing"),
            "BadReply": case("garbled", reportBatchItemFailures=True),
            "PodsCannotStart": case("unplaced", pods={"nodeSelector": {namespace.name: "yes"}}),
            "SharedQueue": case("filtering", filters=[{"pattern": '{"body": ["a"]}'}]),
            "PodsUnreadable": case("hidden"),
        }
        reasons = {each["metadata"]["name"]: reason for reason, each in cases.items()}
        namespace.apply(cases["PodsUnreadable"], binding("other", faulty.url("filtering"), function))
        namespace.ready("hidden")
        with dropping(
            "FORWARD", "-d", namespace.pollers("hidden")[0]["status"]["podIP"], "-p", "tcp", "--dport", "9090"
        ):
            for name in replies:
                sqs.send_message(QueueUrl=sqs.get_queue_url(QueueName=name)["QueueUrl"], MessageBody=name)
            namespace.apply(*cases.values())
            wait_for_reasons(namespace, reasons)
            assert "allow sqs:ReceiveMessage" in namespace.kubectl("get", "qb", "denied", "-o", "wide")
            assert "[web, admin]" in namespace.shows("port", "Ready", "False", "PortNotFound")
            assert "Secret keys" in namespace.shows("keys", "Ready", "False", "NoCredentials")

        def warnings():
            events = namespace.get("events", "--field-selector", "involvedObject.kind=QueueBinding,type=Warning")
            return {(event["involvedObject"]["name"], event["reason"]) for event in events["items"]}

        eventually(lambda: warnings() >= set(reasons.items()))
        faulty.faults.clear()
        replies.clear()
        sqs.create_queue(QueueName="late")
        namespace.kubectl("create", "secret", "generic", "keys", *keys)
        namespace.apply(*(service(name, ports=[{"name": "http", "port": 80}]) for name in ["late", "ports"]))
        namespace.kubectl("delete", "qb", "other")
        run("kubectl", "label", "nodes", "--all", f"{namespace.name}=yes")
        wait_for_reasons(
            namespace, dict.fromkeys(reasons, "Polling") | dict.fromkeys(["service", "port"], "NoEndpoints")
        )


def test_hanging_queues_hold_up_no_other_binding(namespace, sqs, faulty, function):
    urls = [faulty.url(f"many-{n}", HANG if n < 5 else None) for n in range(20)]
    namespace.apply(*(binding(f"b{n}", url, function) for n, url in enumerate(urls)))
    wait_for_reasons(namespace, {f"b{n}": "Polling" for n in range(5, 20)})
    url = sqs.get_queue_url(QueueName="many-19")["QueueUrl"]
    with support.load(sqs, url, 50) as sent:
        eventually(lambda: len(sent) > 100)
        suspended = time.monotonic()
        namespace.edit("b19", {"suspend": True})
        namespace.shows("b19", "Ready", "True", "Suspended")
        last_receive = faulty.last_receive["many-19"]
        eventually(lambda: depth(sqs, url)[0] > 100)
    assert faulty.last_receive["many-19"] == last_receive
    print(f"the last receive started {last_receive - suspended:.1f} s after the edit")


def test_a_dead_admission_webhook_shows_in_status_and_in_an_event(namespace, queue_url, function):
    hook = {
        "name": "dead.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": "https://127.0.0.1:1/"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["*"], "resources": ["deployments"]}],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    namespace.apply(kind | {"metadata": {"name": namespace.name}, "webhooks": [hook]})
    probe = ["create", "deployment", "probe", "--image=none", "--dry-run=server"]
    eventually(lambda: refusal(lambda: namespace.kubectl(*probe)))
    namespace.apply(binding("b", queue_url, function))
    assert "dead.example.com" in namespace.shows("b", "Stalled", "True", "ApplyRefused")
    eventually(lambda: "dead.example.com" in namespace.kubectl("events", "--for", "queuebinding/b"))
    run("kubectl", "delete", kind["kind"], namespace.name)
    namespace.ready("b")
