"""How well tracks keep to the labelled identities, at an IoU of 0.5."""

from dataclasses import dataclass

import motmetrics
import numpy as np

from measure import Message
from score import MATCH_IOU, iou, without_ignored
from truth import Ignored, Truth


@dataclass(frozen=True)
class IdentityScores:
    mota: float
    idf1: float
    switches: int
    tracks: int


def identity_scores(messages: list[Message], truth: Truth, ignored: Ignored) -> IdentityScores:
    """A box without a track is not counted as found."""
    confirmed = [
        message | {"objects": [found for found in message["objects"] if "track" in found]} for message in messages
    ]
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    tracks = set()
    for message in without_ignored(confirmed, truth, ignored):
        present, tracked = truth.get(message["frame"], []), message["objects"]
        overlaps = np.array([iou(item.box, found["box"]) for item in present for found in tracked])
        distances = np.where(overlaps >= MATCH_IOU, 1 - overlaps, np.nan).reshape(len(present), len(tracked))
        accumulator.update([item.identity for item in present], [found["track"] for found in tracked], distances)
        tracks |= {found["track"] for found in tracked}
    scores = motmetrics.metrics.create().compute(accumulator, metrics=["mota", "idf1", "num_switches"]).iloc[0]
    return IdentityScores(float(scores["mota"]), float(scores["idf1"]), int(scores["num_switches"]), len(tracks))
