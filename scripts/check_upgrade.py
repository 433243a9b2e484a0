"""Compares the events that waited before an upgrade with those that a subscriber received after it."""

import json
import sys
from pathlib import Path
from typing import Any

Event = dict[str, Any]


def read(path: str) -> list[Event]:
    """Without repeats, and without a last line that is still being written."""
    events = map(json.loads, Path(path).read_text().split("\n")[:-1])
    return list({event["id"]: event for event in events}.values())


def tracks(events: list[Event], kind: str) -> list[int]:
    return [event["track"] for event in events if event["type"] == kind]


def counts_run_on(events: list[Event], direction: str) -> bool:
    counts = [event["count"] for event in events if event.get("direction") == direction]
    return counts == list(range(1, len(counts) + 1))


def main() -> None:
    waiting, received = read(sys.argv[1]), read(sys.argv[2])
    starts = tracks(received, "object.start")
    checks = {
        f"the {len(waiting)} waiting events arrive unchanged and in order": received[: len(waiting)] == waiting,
        "every old track ends": set(tracks(waiting, "object.start")) <= set(tracks(received, "object.end")),
        "no track id is used twice": len(starts) == len(set(starts)),
        "the line's totals go on": counts_run_on(received, "forward") and counts_run_on(received, "backward"),
    }
    for check, holds in checks.items():
        print("ok" if holds else "FAILED", check)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
