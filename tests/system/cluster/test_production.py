"""The controller as production runs it: failover, upgrades, namespaced rights and GitOps."""

import subprocess
import time

import support
import yaml
from conftest import restricted_namespace
from kubernetes import HOST, Namespace, binding, can, kill_container, leader, run
from support import depth, eventually

CONTROLLER = Namespace("sqs-bridge")


def test_a_killed_leader_and_an_upgrade_delay_and_repeat_nothing(install, namespace, sqs):
    url, dead = support.queue_with_dead_letters(sqs, namespace.name, 1)
    with support.recording_function(HOST, 0.05) as (function, seen):
        namespace.apply(binding("busy", url, function))
        namespace.ready("busy")
        with support.load(sqs, url, 200) as sent:
            old, seen_before, killed = eventually(leader), len(seen), time.monotonic()
            kill_container(CONTROLLER.get("pod", old.split("_")[0]))
            eventually(lambda: len(seen) > seen_before + 200)
            assert leader() == old
            eventually(lambda: leader() != old)
            print(f"another leads after {time.monotonic() - killed:.0f} s")

            [pod] = namespace.kubectl("get", "pods", "-o", "name").split()
            try:
                install("--set", "image.pullSecrets={registry}")
                eventually(lambda: pod not in namespace.kubectl("get", "pods", "-o", "name"))
                namespace.ready("busy")
                assert namespace.pollers("busy")[0]["spec"]["imagePullSecrets"] == [{"name": "registry"}]
            finally:
                install()
        eventually(lambda: depth(sqs, url) == (0, 0))
    assert (sorted(seen), depth(sqs, dead)) == (sent, (0, 0))


def contains(live, wanted):
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(contains(live.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return isinstance(live, list) and len(live) == len(wanted) and all(map(contains, live, wanted))
    return live == wanted


def test_watched_namespaces_need_no_cluster_wide_right_and_nothing_drifts(install, namespace, queue_url, function):
    second, unwatched = (restricted_namespace(f"{namespace.name}-{n}") for n in (2, 3))
    try:
        install("--set", f"watchNamespaces={{{namespace.name},{second.name}}},networkPolicy.enabled=true")
        eventually(lambda: len(CONTROLLER.get("pods")["items"]) == 2)
        for each in [unwatched, namespace, second]:
            each.apply(binding("b", queue_url, function))
        namespace.ready("b")
        second.ready("b")
        assert not unwatched.get("deployments")["items"]
        assert not can("system:serviceaccount:sqs-bridge:sqs-bridge", "list", "pods", "-n", unwatched.name)

        # Argo CD and Flux see drift where the API server drops or rewrites a field.
        manifest = run("helm", "get", "manifest", "sqs-bridge", "--namespace", "sqs-bridge")
        live = yaml.safe_load(run("kubectl", "get", "-f", "-", "-o", "json", stdin=manifest))["items"]
        for actual, wanted in zip(live, filter(None, yaml.safe_load_all(manifest)), strict=True):
            assert contains(actual, wanted), wanted["kind"]
    finally:
        install()
        run("kubectl", "delete", "namespace", second.name, unwatched.name, "--wait=false")


def test_imported_bindings_and_the_manuals_manifests_pass_the_api_server(open_namespace):
    namespace = open_namespace
    imported = subprocess.check_output([support.BINARY, "import", support.ROOT / "tests/data/mappings.json"], text=True)
    pages = [support.ROOT / "README.md", *support.ROOT.glob("docs/*.md")]
    blocks = [part.split("```")[0] for page in pages for part in page.read_text().split("```yaml\n")[1:]]
    for text in [imported, *blocks, *(file.read_text() for file in support.ROOT.glob("examples/**/*.yaml"))]:
        # KEDA is not installed here.
        objects = [each for each in yaml.safe_load_all(text) if each["kind"] != "ScaledObject"]
        for each in objects:
            each["metadata"]["namespace"] = namespace.name
        namespace.apply(*objects, options=["--dry-run=server", "--validate=strict"])
