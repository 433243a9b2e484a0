"""Runs Roboflow's `trackers` on a file of detection messages, and prints each tracker's own messages.

It has an environment of its own, because `trackers` needs another OpenCV package than the baselines do.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import supervision
import trackers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detections", type=Path)
    parser.add_argument("--fps", type=float, required=True)
    parser.add_argument("--confidence", type=float, required=True)
    options = parser.parse_args()

    shared = {"frame_rate": options.fps, "minimum_consecutive_frames": 1, "high_conf_det_threshold": options.confidence}
    peers = {
        "ByteTrack": trackers.ByteTrackTracker(track_activation_threshold=options.confidence, **shared),
        # The cameras stand still, so there is no motion to compensate.
        "BoT-SORT": trackers.BoTSORTTracker(track_activation_threshold=options.confidence, enable_cmc=False, **shared),
        "OC-SORT": trackers.OCSORTTracker(**shared),
    }
    for name, tracker in peers.items():
        for message in json.loads(options.detections.read_text()):
            found = message["objects"]
            detections = supervision.Detections(
                xyxy=np.array([item["box"] for item in found]).reshape(-1, 4),
                confidence=np.array([item["score"] for item in found]),
                data={"position": np.arange(len(found))},
            )
            tracked = tracker.update(detections)
            pairs = zip(tracked.data["position"], tracked.tracker_id, strict=True) if len(tracked) else ()
            objects = [found[position] | {"track": int(track)} for position, track in pairs if track >= 0]
            print(json.dumps({"tracker": name, "frame": message["frame"], "objects": objects}))


if __name__ == "__main__":
    main()
