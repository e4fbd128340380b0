"""From the last release's chart and image to this one, under load. `scripts/test upgrade` builds that release."""

import os
from contextlib import ExitStack
from pathlib import Path

import support
from conftest import build_image
from kubernetes import HOST, IMAGE, binding, run
from support import depth, eventually
from test_edits import Function

SPECS = {
    "plain": {"pods": {"minReplicas": 2}},
    "limited": {"batchSize": 1, "limits": {"concurrency": 8}},
    "windowed": {"batchSize": 100, "batchingWindow": "2s", "retry": {"backoff": "Fixed"}},
}


def test_an_upgrade_loses_and_repeats_nothing_and_needs_no_edit(install, namespace, sqs, tmp_path):
    release = Path(os.environ["RELEASE"])
    build_image(release / "sqs-bridge", IMAGE.replace(":test", ":released"), tmp_path)
    run("helm", "uninstall", "sqs-bridge", "--namespace", "sqs-bridge", "--wait")
    run("kubectl", "delete", "crd", "queuebindings.sqsbridge.io")
    install("--set", "image.tag=released", chart=release / "charts/sqs-bridge")

    queues = {name: support.queue_with_dead_letters(sqs, name, 1, VisibilityTimeout="10") for name in SPECS}
    functions = {name: Function() for name in SPECS}
    with ExitStack() as servers:
        for name, spec in SPECS.items():
            namespace.apply(
                binding(name, queues[name][0], servers.enter_context(support.function(functions[name], HOST)), **spec)
            )
            namespace.ready(name)
        specs, old = [each["spec"] for each in namespace.get("qb")["items"]], namespace.pod_names()
        with ExitStack() as loads:
            sent = {name: loads.enter_context(support.load(sqs, url, 70)) for name, (url, _) in queues.items()}
            functions["limited"].goes_on()
            install()
            eventually(lambda: not old & namespace.pod_names())
            for name in SPECS:
                namespace.ready(name)
                assert {pod["spec"]["containers"][0]["image"] for pod in namespace.pollers(name)} == {IMAGE}
            functions["limited"].goes_on()
        for name, (url, dead) in queues.items():
            eventually(lambda url=url: depth(sqs, url) == (0, 0))
            assert (sorted(map(int, functions[name].seen)), depth(sqs, dead)) == (sent[name], (0, 0))
    assert [each["spec"] for each in namespace.get("qb")["items"]] == specs
    assert all(spec["reportBatchItemFailures"] for spec in specs) and functions["limited"].most_open <= 8
    print({name: len(numbers) for name, numbers in sent.items()})
