"""Recall, precision and AP at an IoU of 0.5."""

from dataclasses import dataclass

import numpy as np

from measure import Message
from setting import BenchError
from truth import VEHICLES, Box, Ignored, Labelled, Truth

MATCH_IOU = 0.5
IGNORED_SHARE = 0.5


@dataclass(frozen=True)
class Score:
    recall: float
    precision: float
    ap50: float


def area(box: Box) -> float:
    return max(0.0, box[2] - box[0]) * max(0.0, box[3] - box[1])


def overlap(a: Box, b: Box) -> float:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def iou(a: Box, b: Box) -> float:
    shared = overlap(a, b)
    union = area(a) + area(b) - shared
    return shared / union if union > 0 else 0.0


def matches(objects: list[Message], labelled: list[Labelled]) -> list[tuple[Message, bool]]:
    """Each object, and whether it has a labelled box to itself. The highest score picks first."""
    unmatched = list(labelled)
    outcomes = []
    for found in sorted(objects, key=lambda item: -item["score"]):
        label = "vehicle" if found["label"] in VEHICLES else found["label"]
        overlaps = [iou(item.box, found["box"]) if item.label == label else 0.0 for item in unmatched]
        hit = max(overlaps, default=0.0) >= MATCH_IOU
        if hit:
            del unmatched[int(np.argmax(overlaps))]
        outcomes.append((found, hit))
    return outcomes


def without_ignored(messages: list[Message], truth: Truth, ignored: Ignored) -> list[Message]:
    """Leaves out each object that matches nothing and lies half inside an ignored box."""

    def is_ignored(box: Box, frame: int) -> bool:
        return any(overlap(box, part) >= IGNORED_SHARE * area(box) for part in ignored.get(frame, []))

    kept = []
    for message in messages:
        outcomes = matches(message["objects"], truth.get(message["frame"], []))
        objects = [found for found, hit in outcomes if hit or not is_ignored(found["box"], message["frame"])]
        kept.append(message | {"objects": objects})
    return kept


def score(messages: list[Message], truth: Truth) -> Score:
    """Over the frames that are both sampled and labelled."""
    outcomes: list[tuple[float, bool]] = []
    labelled = 0
    for message in messages:
        if message["frame"] in truth:
            labelled += len(truth[message["frame"]])
            outcomes += [(found["score"], hit) for found, hit in matches(message["objects"], truth[message["frame"]])]
    if not labelled:
        raise BenchError("none of the sampled frames has a labelled box")
    if not outcomes:
        return Score(0.0, 0.0, 0.0)

    hits = np.array([hit for _, hit in sorted(outcomes, key=lambda outcome: -outcome[0])])
    precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precisions[::-1])[::-1]
    return Score(float(hits.sum() / labelled), float(precisions[-1]), float(envelope[hits].sum() / labelled))
