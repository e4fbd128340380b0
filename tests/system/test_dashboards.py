"""The dashboards, against Grafana's own SDK."""

import json
import re
import subprocess
import sys

import pytest
import support
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard


@pytest.mark.parametrize("name", ["fleet.json", "binding.json"])
def test_a_dashboard_is_current_fits_grafanas_model_and_sums_no_queue_gauge(name, tmp_path):
    shipped = json.loads((support.ROOT / "charts/sqs-bridge/files/dashboards" / name).read_text())
    subprocess.run([sys.executable, support.ROOT / "scripts/dashboards.py", tmp_path], check=True)
    assert shipped == json.loads((tmp_path / name).read_text()), "run scripts/generate"

    register_default_plugins()
    assert json.loads(JSONEncoder().encode(Dashboard.from_json(shipped))) == shipped
    assert [variable["name"] for variable in shipped["templating"]["list"]] == ["datasource", "namespace", "binding"]
    for panel in shipped["panels"]:
        assert panel["fieldConfig"]["defaults"]["unit"] and panel["datasource"]["uid"] == "${datasource}"
        for target in panel["targets"]:
            gauges = re.findall(r"(\w+) (?:by \(.*?\) )?\(sqs_bridge_(?:approximate|dead_letters)", target["expr"])
            assert set(gauges) <= {"max"}, target["expr"]
