"""Digests of whole recording channels, which identify a channel whatever its file's name or lossless container."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from speechbrain_ser.audio.errors import AudioError
from speechbrain_ser.audio.recording import MIX_CHANNELS, Recording, is_silent
from speechbrain_ser.storage.atomic import compute_file_digest
from speechbrain_ser.storage.cache import Cache

type ChannelDigests = list[list[str]]


def compute_channel_digests(recording: Recording) -> ChannelDigests:
    """Digest the decoded samples of each channel.

    Arguments
    ---------
    recording : Recording
        The open audio file.

    Returns
    -------
    list of list of str
        For each channel, the digests of the channels that carry its signal: its own, or those of all channels if they
        are copies of one signal. A digest equals the `audio_digest` of a segment that spans the channel. A silent
        channel has no digest, since unrelated recordings may share it.
    """
    channels = range(recording.channel_count)
    hashes = [hashlib.sha256(recording.sample_rate.to_bytes(4)) for _ in channels]
    audible_channels = set()
    for block in recording.iterate_blocks():
        for channel, channel_hash in enumerate(hashes):
            samples = np.ascontiguousarray(block[:, channel])
            channel_hash.update(samples.tobytes())
            if not is_silent(samples):
                audible_channels.add(channel)
    digests = {channel: hashes[channel].hexdigest()[:32] for channel in sorted(audible_channels)}
    if len(digests) <= 1 or len(recording.active_channels) == 1:
        return [list(digests.values()) if channel in digests else [] for channel in channels]
    return [[digests[channel]] if channel in digests else [] for channel in channels]


def open_channel_cache(cache_directory: Path | None) -> Cache:
    """Return the cache for `load_channel_digests`, under `cache_directory` or else the default directory."""
    return Cache(cache_directory, "checks", "channels", [__name__])


def load_channel_digests(wav: str, open_recording: Callable[[], Recording], cache: Cache) -> ChannelDigests:
    """Return `compute_channel_digests` of a file, from the cache if possible.

    Arguments
    ---------
    wav : str
        The path of the audio file.
    open_recording : callable
        Opens that file. It is called only on a cache miss.
    cache : Cache
        Holds the results by the file's content.

    Returns
    -------
    list of list of str
        The digests by channel; empty if the file cannot be decoded to its end.
    """
    try:
        cache_key = compute_file_digest(wav)
    except OSError:
        return []
    if cached_json := cache.get(cache_key):
        return json.loads(cached_json)
    try:
        digests = compute_channel_digests(open_recording())
    except AudioError:
        return []
    cache.put(cache_key, json.dumps(digests).encode())
    return digests


def select_channel_digests(digests: ChannelDigests, channel: int | None) -> list[str]:
    """Return the digests of the channels that a segment is read from.

    Arguments
    ---------
    digests : list of list of str
        The digests of the segment's file, by channel.
    channel : int or None
        The segment's channel. None and `MIX_CHANNELS` select every channel.

    Returns
    -------
    list of str
        The distinct digests, sorted.
    """
    if channel is not None and channel != MIX_CHANNELS:
        digests = digests[channel : channel + 1]
    return sorted({digest for channel_digests in digests for digest in channel_digests})
