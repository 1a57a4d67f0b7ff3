"""Choosing what to shadow, before the answer is seen and before anything is copied.

While a pair's backlog has room, everything sampled is taken. Once it is full, a place opens only when the
reference finishes a shadow, so selection runs at the reference's own pace. Short prompts would win most
of those places, so each band of prompt length also has a few that no other band can take.
"""

from proxy.queue.interface import Load, band_of

# An answer that is still streaming is no work for the reference yet, so more of those fit.
RECORDING_ROOM = 1280
ROOM_BYTES = 64 * 1024 * 1024
ROOM_FOR_EACH_BAND = 16
ROOM_BYTES_WITH_BANDS = 128 * 1024 * 1024


def has_room(load: Load, request_bytes: int) -> bool:
    size = load.bytes + request_bytes
    if load.queued / load.room + load.recording / RECORDING_ROOM < 1 and size <= ROOM_BYTES:
        return True
    return load.by_band[band_of(request_bytes)] < ROOM_FOR_EACH_BAND and size <= ROOM_BYTES_WITH_BANDS
