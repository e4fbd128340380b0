"""The chart's promises: its CRD's life, who may do what, and its values."""

import shutil

import support
import yaml
from kubernetes import IMAGE, binding, can, kill_container, refusal, run
from support import depth, eventually

CONTROLLER = "system:serviceaccount:sqs-bridge:sqs-bridge"


def test_an_author_needs_the_right_to_create_deployments(namespace):
    namespace.kubectl("create", "role", "bindings-only", "--verb=*", "--resource=queuebindings.sqsbridge.io")
    namespace.kubectl("create", "rolebinding", "limited", "--role=bindings-only", "--user=limited")
    for role in ["view", "edit"]:
        namespace.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")

    def apply_as(user):
        return namespace.apply(binding("b", "http://sqs/1/q", "http://f/"), options=["--dry-run=server", "--as", user])

    eventually(lambda: "right to create Deployments" in refusal(lambda: apply_as("limited")))
    eventually(lambda: apply_as("edit"))
    eventually(lambda: can("view", "list", "queuebindings", "-n", namespace.name))
    assert not can("view", "create", "queuebindings", "-n", namespace.name)


def test_the_controller_cannot_read_secrets_or_write_specs():
    assert can(CONTROLLER, "patch", "queuebindings", "--subresource=status")
    assert not any(can(CONTROLLER, *each.split()) for each in ["get secrets", "patch queuebindings", "create pods"])


def test_a_misspelt_value_is_refused(install):
    assert "allowNodeRol" in refusal(lambda: install("--dry-run", "--set", "pollers.allowNodeRol=true"))


def test_an_upgrade_reaches_the_crd(install, tmp_path):
    chart = shutil.copytree(support.ROOT / "charts/sqs-bridge", tmp_path / "chart")
    crd = yaml.safe_load((chart / "files/crd.yaml").read_text())
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    spec["properties"]["novelty"] = {"type": "string", "description": "A field of a later release."}
    (chart / "files/crd.yaml").write_text(yaml.safe_dump(crd))
    install(chart=chart)
    eventually(lambda: "a later release" in run("kubectl", "explain", "queuebinding.spec.novelty"))
    assert "Lambda calls this" in run("kubectl", "explain", "queuebinding.spec.limits.concurrency")
    install()


def test_with_no_controller_a_killed_poller_comes_back_and_a_binding_can_go(
    install, namespace, sqs, queue_url, function
):
    namespace.apply(binding("survivor", queue_url, function, limits={"concurrency": 2}))
    namespace.ready("survivor")
    run("helm", "uninstall", "sqs-bridge", "--namespace", "sqs-bridge", "--wait")
    try:
        (pod,) = namespace.pollers("survivor")
        kill_container(pod)
        eventually(lambda: namespace.pollers("survivor")[0]["status"]["containerStatuses"][0]["restartCount"] == 1)
        support.send_all(sqs, queue_url, range(20))
        eventually(lambda: depth(sqs, queue_url) == (0, 0))
        namespace.kubectl("delete", "queuebinding", "survivor", "--timeout=30s")
        eventually(lambda: not namespace.pollers("survivor"))

        run("kubectl", "delete", "crd", "queuebindings.sqsbridge.io")
        command = [support.BINARY, "controller", "--poller-image", IMAGE, "--admin-addr", "127.0.0.1:0"]
        assert "sqs-bridge crd | kubectl apply" in refusal(lambda: run(*command))
    finally:
        install()
