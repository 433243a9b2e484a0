"""Identities and line crossings on the reference job."""

from collections import Counter
from collections.abc import Iterator

import truth
from contenders import choose_watchpost
from identity import identity_scores
from measure import Message, run
from report import Row, Table
from setting import Setting, say

LINE_X = 384
CONFIG = """
[cameras.reference]
url = "rtsp://127.0.0.1/unused"

[cameras.reference.lines.middle]
points = [[0.5, 0.0], [0.5, 1.0]]
"""


def tracking(setting: Setting) -> Iterator[Table]:
    people = truth.from_mot(setting.data_file("pets/gt.txt"))
    config = setting.scratch / "tracking.toml"
    config.write_text(CONFIG)
    rows: list[Row] = []
    for contender in choose_watchpost(setting, "whole default"):
        say(f"tracking: {contender.name}")
        command = contender.command(setting, setting.reference_clip, ["person"])
        identities = identity_cells(run(command).messages, people)
        events = run([*command, "--events", "-c", str(config), "--camera", "reference"]).messages
        crossings = Counter(event["direction"] for event in events if event["type"] == "line.cross")
        rows.append({"System": contender.title} | identities | crossing_cells(crossings))
    everyone = {person.identity for frame in people.values() for person in frame}
    labelled: Row = {"System": "Ground truth", "Tracks": len(everyone)}
    yield Table("Tracking on the reference job", [*rows, labelled | crossing_cells(true_crossings(people))])


def identity_cells(messages: list[Message], people: truth.Truth) -> Row:
    scores = identity_scores(messages, people, ignored={})
    return {"MOTA": scores.mota, "IDF1": scores.idf1, "Identity switches": scores.switches, "Tracks": scores.tracks}


def true_crossings(people: truth.Truth) -> Counter[str]:
    crossings: Counter[str] = Counter()
    was_right: dict[int | None, bool] = {}
    for frame in sorted(people):
        for person in people[frame]:
            is_right = (person.box[0] + person.box[2]) / 2 > LINE_X
            if was_right.get(person.identity, is_right) != is_right:
                crossings["forward" if is_right else "backward"] += 1
            was_right[person.identity] = is_right
    return crossings


def crossing_cells(crossings: Counter[str]) -> Row:
    return {"Left to right": crossings["forward"], "Right to left": crossings["backward"]}
