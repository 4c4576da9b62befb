"""Brings the description in a file of format version 1 up to today's."""

from typing import Any

from . import _levels


def from_version_1(settings: dict[str, Any]) -> dict[str, Any]:
    # How common gaps and rare levels were is unknown, so none is taken for a surprise.
    columns = [
        {
            "name": column["name"],
            "kind": column["kind"],
            "format": "",
            "codes": _levels.index([[level] for level in column["levels"]]),
            "gaps": 1.0,
            "rare": 1.0,
        }
        for column in settings["columns"]
    ]
    encoding = settings["encoding"] | {"exact_values": [[]] * len(settings["encoding"]["numbers"])}
    migrated = settings | {"columns": columns, "encoding": encoding, "shares": None}
    if "targets" in settings:
        # With quantiles, predict gave the median.
        loss = {"loss": "absolute_error" if settings["targets"]["quantiles"] else "squared_error"}
        migrated |= {key: settings[key] | loss for key in ("targets", "parameters")}
    return migrated
