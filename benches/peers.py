"""The IDF1 of other trackers, fed by the stock detector."""

import json

from cache import cached_run
from contenders import CONFIDENCE, CONTENDERS, FPS, HERE
from identity import identity_scores
from scenes import Scene
from setting import Setting

LOWEST_SCORE = 0.1
"""ByteTrack and BoT-SORT continue tracks with doubtful boxes, so they must be given them."""


def peer_idf1(setting: Setting, scene: Scene) -> dict[str, float]:
    stock = CONTENDERS["stock"].command(setting, scene.clip, scene.labels, LOWEST_SCORE)
    found = cached_run(setting, stock, HERE / "baseline.py", HERE / "requirements.txt").messages
    detections = setting.scratch / f"stock-{scene.name}.json"
    detections.write_text(json.dumps(found))

    program = [setting.cache / "bench-peers/bin/python", HERE / "peer_trackers.py"]
    command = [str(word) for word in [*program, detections, "--fps", FPS, "--confidence", CONFIDENCE]]
    tracked = cached_run(setting, command, HERE / "requirements-peers.txt").messages
    scores = {}
    for name in dict.fromkeys(message["tracker"] for message in tracked):
        own = [message for message in tracked if message["tracker"] == name]
        scores[name] = identity_scores(own, scene.boxes, scene.ignored).idf1
    return scores
