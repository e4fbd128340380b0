"""Builds the image and installs the packaged chart. Run under `scripts/cluster.sh exec`."""

import json
import shutil
import uuid

import pytest
import support
from faulty_queue import faulty_queues
from kubernetes import HOST, IMAGE, Namespace, build_and_load, run


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    build_image(support.BINARY, IMAGE, tmp_path_factory.mktemp("image"))


def build_image(binary, name, folder):
    """The Dockerfile's final stage, on a binary built outside in place of its first."""
    (folder / "build/out").mkdir(parents=True)
    shutil.copy(binary, folder / "build/out/sqs-bridge")
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", folder / "build/out")
    final_stage = "FROM " + (support.ROOT / "Dockerfile").read_text().rsplit("\nFROM ", 1)[1]
    (folder / "Dockerfile").write_text(f"FROM scratch AS build\nCOPY build /\n{final_stage}")
    build_and_load(folder, name, folder.parent)


@pytest.fixture(scope="session")
def moto():
    with support.moto(HOST) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def sqs():
    """A client of the embedded queue, which keeps up with more load than moto."""
    with support.embedded_queue(HOST) as endpoint:
        yield support.sqs_client(endpoint)


@pytest.fixture(scope="session", autouse=True)
def install(image, moto, tmp_path_factory):
    """Installs or upgrades the chart. A queue with an AWS address is moto's."""
    folder = tmp_path_factory.mktemp("chart")
    run("helm", "package", support.ROOT / "charts/sqs-bridge", "--destination", folder)
    env = {"AWS_ENDPOINT_URL": moto, "AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    values = {
        "image": dict(zip(["repository", "tag"], IMAGE.split(":"), strict=True)),
        "pollers": {"env": [{"name": name, "value": value} for name, value in env.items()]},
    }
    restricted_namespace("sqs-bridge")

    def install(*options, chart=None):
        chart = chart or next(folder.glob("*.tgz"))
        command = ["helm", "upgrade", "--install", "sqs-bridge", chart, "--namespace", "sqs-bridge", "--wait"]
        return run(*command, "--values", "-", *options, stdin=json.dumps(values))

    install()
    return install


def restricted_namespace(name):
    metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    Namespace(name).apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    return Namespace(name)


@pytest.fixture
def namespace():
    """It admits only pods of the "restricted" security level."""
    namespace = restricted_namespace(f"test-{uuid.uuid4().hex[:8]}")
    yield namespace
    print(namespace.kubectl("get", "pods,deployments", "-o", "wide"))
    print(
        run("kubectl", "logs", "--namespace", "sqs-bridge", "-l", "app.kubernetes.io/name=sqs-bridge", "--tail", "20")
    )
    run("kubectl", "delete", "namespace", namespace.name, "--wait=false", "--ignore-not-found")


@pytest.fixture
def open_namespace(namespace):
    """For tests whose own pods are not restricted."""
    run("kubectl", "label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce-")
    support.eventually(lambda: namespace.get("serviceaccount", "default"))
    return namespace


@pytest.fixture
def faulty(sqs):
    with faulty_queues(sqs) as server:
        yield server


@pytest.fixture
def queue_url(sqs):
    return sqs.create_queue(QueueName=uuid.uuid4().hex)["QueueUrl"]


@pytest.fixture
def function():
    """The URL of a function that accepts everything."""
    with support.function(lambda event: None, HOST) as url:
        yield url
