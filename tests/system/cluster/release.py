"""A release to a registry on loopback, installed as a user would. `scripts/test release` builds it and runs this."""

import json
import os
import re
import subprocess
import urllib.request
from pathlib import Path

import pytest
import support
from kubernetes import run
from support import depth, eventually

REGISTRY = "127.0.0.1:5000"
DIST = Path(os.environ["DIST"])
ARCHITECTURES = os.environ.get("ARCHITECTURES", "amd64 arm64").split()
VERSION = re.search(r'^version = "(.*)"', (support.ROOT / "Cargo.toml").read_text(), re.M)[1]
IMAGE, CHART = f"{REGISTRY}/team/sqs-bridge:{VERSION}", f"{REGISTRY}/team/charts/sqs-bridge"


def new_key(folder):
    folder.mkdir()
    run("cosign", "generate-key-pair", "--output-key-prefix", folder / "cosign")
    return folder / "cosign"


@pytest.fixture(scope="session", autouse=True)
def install(tmp_path_factory):
    """In place of the other tests' chart. Gives the name of the key pair."""
    folder = tmp_path_factory.mktemp("registry")
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder)}}, "http": {"addr": REGISTRY}}
    (folder / "config.yaml").write_text(json.dumps(config))
    os.environ["COSIGN_PASSWORD"] = ""
    key = new_key(folder / "keys")
    logs = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with support.process("docker-registry", "serve", folder / "config.yaml", **logs) as registry:
        next(line for line in registry.stderr if "listening on" in line)
        support.keep_draining(registry.stderr)
        run("env", f"COSIGN_KEY={key}.key", support.ROOT / "scripts/release", "publish", f"{REGISTRY}/Team")
        options = ["--version", VERSION, "--namespace", "sqs-bridge", "--create-namespace", "--wait", "--plain-http"]
        run("helm", "install", "sqs-bridge", f"oci://{CHART}", *options)
        yield key


def test_every_signature_holds_for_the_key_and_for_no_other(install, tmp_path):
    for key, is_right in [(install, True), (new_key(tmp_path / "other"), False)]:
        for command in [
            ["verify", IMAGE],
            ["verify", f"{CHART}:{VERSION}"],
            ["verify-attestation", "--type", "spdxjson", IMAGE],
            ["verify-blob", "--bundle", DIST / "checksums.txt.sigstore.json", DIST / "checksums.txt"],
        ]:
            options = ["--key", f"{key}.pub", "--insecure-ignore-tlog"]
            result = subprocess.run(["cosign", *command, *options], capture_output=True, text=True)
            assert (result.returncode == 0) == is_right, result.stderr
    run("env", "-C", DIST, "sha256sum", "--check", "checksums.txt")
    assert "aws-sdk-sqs" in {each["name"] for each in json.loads((DIST / "sbom.spdx.json").read_text())["packages"]}


def test_each_architecture_has_an_image_and_a_command_line_that_runs(tmp_path):
    accept = {"Accept": "application/vnd.oci.image.index.v1+json"}
    request = urllib.request.Request(f"http://{REGISTRY}/v2/team/sqs-bridge/manifests/{VERSION}", headers=accept)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        assert [each["platform"]["architecture"] for each in json.load(reply)["manifests"]] == ARCHITECTURES
    for architecture in ARCHITECTURES:
        run("tar", "-xzf", DIST / f"sqs-bridge-{VERSION}-linux-{architecture}.tar.gz", "-C", tmp_path)
        is_native = architecture == run("dpkg", "--print-architecture").strip()
        emulator = [] if is_native else [{"amd64": "qemu-x86_64", "arm64": "qemu-aarch64"}[architecture]]
        print(run(*emulator, tmp_path / "sqs-bridge", "dev"))


def test_the_sandbox_delivers_from_the_released_image(open_namespace):
    manifest = (DIST / "sandbox.yaml").read_text().replace("busybox:1.37", "localhost/busybox:test")
    open_namespace.kubectl("apply", "-f", "-", stdin=manifest)
    open_namespace.kubectl("wait", "--for=condition=Ready", "queuebinding/sandbox", "--timeout=2m")
    assert open_namespace.pollers("sandbox")[0]["spec"]["containers"][0]["image"] == IMAGE
    endpoint = f"http://sandbox-queue.{open_namespace.name}.svc:9324"
    sqs, url = support.sqs_client(endpoint), f"{endpoint}/000000000000/dev"
    sqs.send_message(QueueUrl=url, MessageBody="hello")
    eventually(lambda: depth(sqs, url) == (0, 0))
    assert '"body":"hello"' in open_namespace.kubectl("logs", "sandbox-function")
    print(open_namespace.kubectl("get", "qb"))
