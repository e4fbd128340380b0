"""The README and the examples, followed as written."""

import re

import support
from kubernetes import IMAGE, python_deployment, service
from support import depth, eventually


def test_the_readme_binding_deletes_exactly_what_succeeded(open_namespace, moto):
    shop, sqs = open_namespace, support.sqs_client(moto)
    # The queue moves a message on when it comes back, which shows that it did and keeps the counts still.
    url, returned = support.queue_with_dead_letters(sqs, "orders", 1, VisibilityTimeout="30")
    shop.apply(
        python_deployment("orders", "powertools_handler.py"),
        service("orders", selector={"app": "orders"}, ports=[{"port": 80, "targetPort": "http"}]),
    )
    shop.kubectl(
        "apply", "-f", "-", stdin=re.search(r"```yaml\n(.*?)```", (support.ROOT / "README.md").read_text(), re.S)[1]
    )
    shop.kubectl("wait", "--for=condition=Ready", "queuebinding/orders", "--timeout=2m")
    shop.ready("orders")
    assert shop.kubectl("get", "qb", "--no-headers").split()[:4] == ["orders", "True", "Polling", "2"]

    support.send_all(sqs, url, range(1000))
    eventually(lambda: shop.metric("orders", "number_of_messages_deleted_total") == 900, seconds=300)
    eventually(lambda: depth(sqs, url) == (0, 0) and depth(sqs, returned) == (100, 0))
    letters = [
        each for _ in range(10) for each in sqs.receive_message(QueueUrl=returned, MaxNumberOfMessages=10)["Messages"]
    ]
    assert sorted(int(letter["Body"]) for letter in letters) == list(range(0, 1000, 10))
    assert shop.metric("orders", "number_of_messages_received_total") == 1000
    assert shop.metric("orders", "invoked_events_total") - shop.metric("orders", "failed_invoke_events_total") == 900

    before = shop.get("deployment", "orders-sqs-poller")["metadata"]["uid"]
    shop.kubectl("delete", "deployment", "orders-sqs-poller")
    eventually(lambda: shop.get("deployment", "orders-sqs-poller")["metadata"]["uid"] != before)

    shop.kubectl("delete", "queuebinding", "orders")
    eventually(lambda: not shop.get("all,serviceaccounts,configmaps", "-l", "sqsbridge.io/poller")["items"])


def test_the_sandbox_example_needs_no_aws(open_namespace):
    manifest = (support.ROOT / "examples/sandbox.yaml").read_text()
    manifest = manifest.replace("sqs-bridge:0.1.0", IMAGE).replace("busybox:1.37", "localhost/busybox:test")
    open_namespace.kubectl("apply", "-f", "-", stdin=manifest)
    open_namespace.kubectl("wait", "--for=condition=Ready", "queuebinding/sandbox", "--timeout=2m")

    endpoint = f"http://sandbox-queue.{open_namespace.name}.svc:9324"
    sqs, url = support.sqs_client(endpoint), f"{endpoint}/000000000000/dev"
    sqs.send_message(QueueUrl=url, MessageBody="hello")
    eventually(lambda: depth(sqs, url) == (0, 0))
    assert '"body":"hello"' in open_namespace.kubectl("logs", "sandbox-function")
