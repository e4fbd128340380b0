"""What the controller makes of bindings, good and bad."""

import support
import yaml
from kubernetes import binding, refusal
from support import eventually


def test_the_api_server_judges_the_corpus_as_rust_does(namespace):
    for case in yaml.safe_load((support.ROOT / "tests/data/manifests.yaml").read_text()):
        manifest = binding("case", "http://sqs/1/q", "http://f/", **case["spec"])

        def apply(manifest=manifest):
            namespace.apply(manifest, options=["--dry-run=server"])

        if "invalid" in case and not case.get("beyondCel"):
            assert case["invalid"].split(".")[-1] in refusal(apply).split("\n", 1)[1], case
        else:
            apply()


def test_drift_is_repaired_and_the_spec_and_markers_are_left_alone(namespace, queue_url, function):
    markers = {
        "labels": {"app.kubernetes.io/instance": "argo"},
        "annotations": {"argocd.argoproj.io/tracking-id": "argo"},
    }
    namespace.apply(binding("drift", queue_url, function, markers))
    namespace.ready("drift")
    assert "argo" not in namespace.kubectl("get", "all,serviceaccounts", "-o", "yaml")

    def state():
        deployment = namespace.get("deployment", "drift-sqs-poller")
        return deployment["spec"], deployment["metadata"]["labels"]

    before = state()
    for change in [
        ["scale", "--replicas=0"],
        ["patch", "-p", '{"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 1}}}}'],
        ["label", "sqsbridge.io/poller-"],
    ]:
        namespace.kubectl(change[0], "deployment/drift-sqs-poller", *change[1:])
        eventually(lambda: state() == before)
    namespace.kubectl("delete", "serviceaccount", "drift-sqs-poller")
    eventually(lambda: namespace.get("serviceaccount", "drift-sqs-poller"))
    assert namespace.get("qb", "drift")["metadata"]["generation"] == 1


def test_broken_bindings_stall_alone_and_change_nothing(namespace, queue_url, function):
    namespace.kubectl("create", "deployment", "taken-sqs-poller", "--image=none", "--replicas=0")
    longest = "a" * 40 + "." + "b" * 212
    namespace.apply(
        binding("taken", queue_url, function),
        binding("refused", queue_url, function, pods={"labels": {"not a label": "x"}}),
        binding("good", queue_url, function),
        binding(longest, queue_url, function),
    )
    assert "Deployment taken-sqs-poller" in namespace.shows("taken", "Stalled", "True", "NameConflict")
    assert "not a label" in namespace.shows("refused", "Stalled", "True", "ApplyRefused")
    taken = namespace.get("deployment", "taken-sqs-poller")["metadata"]
    assert (taken["generation"], taken.get("ownerReferences")) == (1, None)
    namespace.ready(longest)
    namespace.ready("good")

    namespace.edit("good", {"queue": {"url": None, "arn": "arn:aws:sqs:eu-west-1:1:q", "region": "us-east-1"}})
    assert "spec.queue.region" in namespace.shows("good", "Stalled", "True", "InvalidSpec")
    assert namespace.get("deployment", "good-sqs-poller")["metadata"]["generation"] == 1
