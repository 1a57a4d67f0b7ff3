"""The JSON that Grafana reads."""

import json
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.source import drift, health

FOLDER = Path(__file__).parents[1] / "dashboards"


def rendered() -> dict[Path, str]:
    files = {}
    for builder in (drift.dashboard(), health.dashboard()):
        board = json.loads(JSONEncoder().encode(builder.build()), object_hook=_in_plain_sight)
        for number, panel in enumerate(board["panels"], 1):
            panel["id"] = number
        files[FOLDER / f"{board['uid']}.json"] = json.dumps(board, indent=2, sort_keys=True) + "\n"
    return files


def _in_plain_sight(fields: dict[str, Any]) -> dict[str, Any]:
    """The SDK puts every link into a menu, and has no way to say otherwise."""
    return {name: value for name, value in fields.items() if value != "inControlsMenu"}
