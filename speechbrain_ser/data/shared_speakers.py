"""Speakers and recordings that occur in several `sources`, and must stay in one split."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from speechbrain_ser.config.settings import DataSettings, SourceSettings
from speechbrain_ser.data.corpus import CUSTOM_CORPUS, normalize_corpus_name
from speechbrain_ser.data.parsing import normalize_id
from speechbrain_ser.data.schema import SOURCE_LOCATION_COLUMN
from speechbrain_ser.data.speakers import ROLES, find_ambiguous_names, remove_source_prefix
from speechbrain_ser.data.validation import get_audio_digests
from speechbrain_ser.errors import InputError

type IdentityKey = tuple[str, ...]


def _get_namespace(source: SourceSettings) -> str:
    """Return the namespace of the speaker IDs of `source`: one for all user tables, and one per public corpus."""
    return CUSTOM_CORPUS if source.table else normalize_corpus_name(source.corpus)


def _iterate_name_keys(segments: pd.DataFrame, column: str, namespaces: pd.Series) -> Iterator[tuple[int, IdentityKey]]:
    """Yield (row index, key) pairs, with equal keys for equal IDs in `column`."""
    names = remove_source_prefix(segments, column)
    if column == "speaker" and {"role", "agent"} <= set(segments):
        # The speaker "agent A17" derived from these columns is "A17" in a table with a speaker column.
        is_agent = (segments["role"].map(ROLES) == "agent") & (segments["agent"] != "")
        names = pd.concat([names, segments["agent"][is_agent]])
    keys = {name: normalize_id(name) for name in set(names)}
    namespace_by_index = namespaces.to_dict()
    for index, name in zip(names.index, names, strict=True):
        yield index, (column, namespace_by_index[index], keys[name])


def _iterate_audio_keys(digests: pd.DataFrame) -> Iterator[tuple[int, IdentityKey]]:
    """Yield (row index, key) pairs, with equal keys for equal segments and equal channels."""
    for index, audio_digest, channel_digests in digests[["audio_digest", "channel_digests"]].itertuples():
        for digest in f"{audio_digest} {channel_digests}".split():
            yield index, ("audio", digest)


def _merge_names(names: pd.Series, sources: pd.Series, row_keys: Sequence[tuple[int, IdentityKey]]) -> pd.Series:
    """Merge the `names` of rows whose key occurs in several sources, transitively, into the smallest name."""
    name_by_index = names.to_dict()
    source_by_index = sources.to_dict()
    names_by_key = defaultdict(set)
    sources_by_key = defaultdict(set)
    for index, key in row_keys:
        names_by_key[key].add(name_by_index[index])
        sources_by_key[key].add(source_by_index[index])
    shared_keys = [key for key, key_sources in sources_by_key.items() if len(key_sources) > 1]
    if not shared_keys:
        return names
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    components = DisjointSet(names.unique())
    for key in shared_keys:
        first_name, *other_names = names_by_key[key]
        for name in other_names:
            components.merge(first_name, name)
    merged_names = {}
    for component in components.subsets():
        merged_names.update(dict.fromkeys(component, min(component)))
    return names.map(merged_names)


def find_shared_groups(segments: pd.DataFrame) -> list[str]:
    """Return the sorted values of `group` that occur in more than one `source` of `segments`."""
    source_counts = segments.groupby("group")["source"].nunique()
    return source_counts.index[source_counts > 1].tolist()


def merge_shared_speakers(segments: pd.DataFrame, settings: DataSettings, notes: list[str]) -> pd.DataFrame:
    """Put rows of different sources in one group if they share a speaker ID, a group ID or a recording channel.

    Arguments
    ---------
    segments : pandas.DataFrame
        The validated segments of all sources, whose `speaker` and `group` begin with their source's name.
    settings : DataSettings
        The settings with the `sources`.
    notes : list of str
        The report's notes. One is appended if any group is shared.

    Returns
    -------
    pandas.DataFrame
        The segments with `speaker` and `group` merged. They are unchanged if the sources share nothing.
    """
    sources = segments["source"]
    for source in settings.sources:
        if not (sources == source.name).any():
            raise InputError(f"{source.name} has no usable segment")
    namespaces = sources.map({source.name: _get_namespace(source) for source in settings.sources})
    table_segments = segments[namespaces == CUSTOM_CORPUS]
    for column in ("speaker", "group"):
        names = remove_source_prefix(table_segments, column)
        if errors := find_ambiguous_names(names, table_segments[SOURCE_LOCATION_COLUMN]):
            raise InputError("\n  ".join(errors))

    speaker_keys = list(_iterate_name_keys(segments, "speaker", namespaces))
    has_group_by = sources.isin([source.name for source in settings.sources if source.group_by])
    group_keys = list(_iterate_name_keys(segments[has_group_by], "group", namespaces))
    audio_digests = get_audio_digests(segments, settings.cache_folder)
    audio_keys = list(_iterate_audio_keys(audio_digests))
    merged_segments = segments.assign(
        speaker=_merge_names(segments["speaker"], sources, speaker_keys),
        group=_merge_names(segments["group"], sources, speaker_keys + group_keys + audio_keys),
    )
    if shared_groups := find_shared_groups(merged_segments):
        notes.append(
            f"{len(shared_groups):,} speakers or groups, such as '{shared_groups[0]}', are in several sources, by "
            "their id or by their recording channel. Each stays in one split of every fold. If equal ids in two "
            "tables are different people, give them different ids."
        )
    return merged_segments
