"""Keeps the bulk of a series of fingerprints in fields of its own, which few batches write.

Redis appends every write to its AOF, and a window and its axes are half of an agent's state. Each track has
a field for each, named by the track's place, so that none is left behind when a track goes.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from metamesh_services.watchdog.detectors.fingerprint import FingerprintDetector
from metamesh_services.watchdog.series import Series

# The window's field is written once in so many values. Newer ones stay with the track.
EVERY = 16


def detach(signal: str, series: Series[Any], stored: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
    """Take the bulk out of `series`, and give the fields that must be written."""
    for place, track in enumerate(series.tracks.values()):
        track.detached = max(0, len(track.window) - track.taken % EVERY * track.seen.WIDTH)
        older, track.window = track.window[: track.detached], track.window[track.detached :]
        # What has since left the window may stay.
        if not stored.get(name := f"window {place} {signal}", b"").endswith(older):
            yield name, older
        if isinstance(detector := track.detectors[0], FingerprintDetector):
            axes, detector.axes = detector.axes, b""
            if stored.get(name := f"axes {place} {signal}", b"") != axes:
                yield name, axes


def attach(signal: str, series: Series[Any], stored: Mapping[str, bytes]) -> None:
    for place, track in enumerate(series.tracks.values()):
        if track.detached:
            track.window = stored[f"window {place} {signal}"][-track.detached :] + track.window
        if isinstance(detector := track.detectors[0], FingerprintDetector):
            detector.axes = stored.get(f"axes {place} {signal}", detector.axes)
