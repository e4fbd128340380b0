"""The Argo CD health script, the JSON Schema, and the chart's annotations for Artifact Hub."""

import json
import re
import subprocess
import sys

import jsonschema
import pytest
import yaml
from lupa.lua51 import LuaRuntime
from support import BINARY, ROOT

ARGO = ROOT / "gitops/argocd"
SCHEMA = ROOT / "gitops/schemas/sqsbridge.io/queuebinding_v1alpha1.json"
CASES = yaml.safe_load((ARGO / "health_test.yaml").read_text())["tests"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["inputPath"])
def test_argo_health(case):
    lua = LuaRuntime()
    lua.globals().obj = lua.table_from(yaml.safe_load((ARGO / case["inputPath"]).read_text()), recursive=True)
    assert dict(lua.execute((ARGO / "health.lua").read_text())) == case["healthStatus"]


def test_the_schema_is_current():
    with open(ROOT / "crds/queuebindings.yaml") as crd:
        printed = subprocess.check_output([sys.executable, ROOT / "scripts/schema.py"], stdin=crd, text=True)
    assert printed == SCHEMA.read_text(), "run scripts/generate"


def test_the_schema_takes_every_example_and_refuses_a_misspelt_field():
    validator = jsonschema.Draft7Validator(json.loads(SCHEMA.read_text()))
    validator.check_schema(validator.schema)
    texts = [file.read_text() for file in ROOT.glob("examples/**/*.yaml")]
    texts += [
        text for page in ROOT.glob("docs/*.md") for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    ]
    bindings = [each for text in texts for each in yaml.safe_load_all(text) if each.get("kind") == "QueueBinding"]
    assert len(bindings) > 10
    for binding in bindings:
        validator.validate(binding)
        for mistake in [{"batchsize": 5}, {"batchSize": "five"}, {"batchSize": 0}, {"target": {"format": "Raw"}}]:
            assert not validator.is_valid(binding | {"spec": binding["spec"] | mistake})


def test_the_charts_example_for_artifact_hub_is_valid():
    annotations = yaml.safe_load((ROOT / "charts/sqs-bridge/Chart.yaml").read_text())["annotations"]
    assert all(isinstance(value, str) for value in annotations.values())
    [example] = yaml.safe_load(annotations["artifacthub.io/crdsExamples"])
    subprocess.run([BINARY, "check", "-f", "-"], input=json.dumps(example), text=True, check=True)
