"""Browsing a run's logged episodes: a page of them, and one with its group."""

from dataclasses import dataclass, field

from envs.core.records import Episode
from envs.core.spec import Reduce
from training.store.database import ORDERS, EpisodeFilter
from training.store.episode_tables import EpisodeRow
from training.store.home import open_run
from training.store.run_store import RunStore

EPISODE_ORDERS = list(ORDERS)
MAX_GROUP_MEMBERS = 256


@dataclass(frozen=True)
class EpisodePage:
    rows: list[EpisodeRow]
    total: int  # the matching episodes on all pages


@dataclass(frozen=True)
class Variant:
    """The episodes of one group that took the same actions and got the same score."""

    episode: Episode  # the first of them
    ids: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class EpisodeDetail:
    id: int
    episode: Episode
    group: list[Variant]  # highest advantage first; empty outside training
    reduce: Reduce  # how the run turns an episode's rewards into its score


def list_episodes(run_id: str, wanted: EpisodeFilter, order: str, skip: int, size: int) -> EpisodePage:
    """One page of the matching episodes, without their transcripts. `order` is one of `EPISODE_ORDERS`."""
    rows, total = open_run(run_id).page(wanted, order, skip, size)
    return EpisodePage(rows, total)


def get_episode(run_id: str, episode_id: int) -> EpisodeDetail | None:
    """An episode with the group that it was trained in, or None if the run has no such episode."""
    store = open_run(run_id)
    episode = store.episode(episode_id)
    if episode is None:
        return None
    group = _group_of(episode, store) if episode.phase == "train" else []
    return EpisodeDetail(episode_id, episode, group, store.spec().reward.reduce)


def _group_of(episode: Episode, store: RunStore) -> list[Variant]:
    same_group = EpisodeFilter(phase="train", step=episode.step, group=episode.group)
    rows, _ = store.page(same_group, "highest advantage", size=MAX_GROUP_MEMBERS)
    variants: dict[str, Variant] = {}
    for row in rows:
        member = store.episode(row.id)
        if member is not None:
            key = repr((member.actions, member.score))
            variants.setdefault(key, Variant(member)).ids.append(row.id)
    return list(variants.values())


def task_families(run_id: str) -> list[str]:
    """The families of the tasks that the run has played."""
    return open_run(run_id).families()


def logged_steps(run_id: str) -> list[int]:
    """The steps whose training episodes the run has."""
    return open_run(run_id).logged_steps()
