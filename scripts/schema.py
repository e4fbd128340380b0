"""Prints the JSON Schema of a QueueBinding, for editors and kubeconform. It reads the CRD from standard input."""

import json
import sys
from typing import Any

import yaml


def convert(schema: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI's form as plain JSON Schema. An unknown field is an error, as it is for kubectl."""
    result = {name: value for name, value in schema.items() if not name.startswith("x-kubernetes-")}
    if schema.get("x-kubernetes-int-or-string"):
        result["type"] = ["integer", "string"]
    if result.pop("nullable", False) and "type" in result:
        result["type"] = [*(result["type"] if isinstance(result["type"], list) else [result["type"]]), "null"]
    if "properties" in schema:
        result["properties"] = {name: convert(each) for name, each in schema["properties"].items()}
        result["additionalProperties"] = bool(schema.get("x-kubernetes-preserve-unknown-fields"))
    for name in ("items", "additionalProperties"):
        if isinstance(schema.get(name), dict):
            result[name] = convert(schema[name])
    return result


def main() -> None:
    crd = yaml.safe_load(sys.stdin)["spec"]
    [version] = crd["versions"]
    schema = convert(version["schema"]["openAPIV3Schema"])
    schema["properties"] |= {
        "apiVersion": {"const": f"{crd['group']}/{version['name']}"},
        "kind": {"const": crd["names"]["kind"]},
        "metadata": {"type": "object"},
    }
    print(json.dumps({"$schema": "http://json-schema.org/draft-07/schema#"} | schema, indent=2))


if __name__ == "__main__":
    main()
