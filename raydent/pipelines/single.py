"""One scan's answer in this process, with no Ray. It is found and read just as in an archive."""

import os
import posixpath
import threading
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import pyarrow as pa

from raydent.archive import storage
from raydent.archive.options import ReadOptions
from raydent.errors import ScanError, UsageError
from raydent.results.settings import Settings
from raydent.scans.chain import Chain, Outcome, stages_that_give
from raydent.scans.discovery import discover_one
from raydent.scans.isolation import Reader
from raydent.scans.models import networks_of, with_digests
from raydent.scans.reading import Request, guarded, on_content
from raydent.scans.tasks import Task, tasks_for
from raydent.stages.modality import Kind, Scan
from raydent.stages.registry import stage_named
from raydent.stages.stage import Answer, Stage

_ONE_AT_A_TIME = threading.Lock()


def table_of_one(
    url: str, stage_name: str, table: str, options: ReadOptions, device: str, **choices: Any
) -> pa.Table:
    """Return one scan's rows of a stage's table. `choices` are options of the stages."""
    rows = outcome_of_one(url, stage_name, options, device, **choices).answers[stage_name].rows[table]
    named = [{"scan": posixpath.basename(url), **row} for row in rows]
    return pa.Table.from_pylist(named, stage_named(stage_name).tables[table])


def outcome_of_one(url: str, stage_name: str, options: ReadOptions, device: str, **choices: Any) -> Outcome:
    """Run a stage, and any that it needs, on the scan at `url`. Raises `ScanError` if that has no answer."""
    stage = stage_named(stage_name)
    settings = with_digests(Settings(archive="", options=choices), _needed_for(stage))
    chain = _chain(stage_name, settings.model_dump_json(), device)
    scan = chain.run(_read(url, stage, options, chain.request))
    outcome: Outcome = _content_of(scan, url)
    return outcome


def answer_of_one(source: Any, stage_name: str, options: ReadOptions, device: str, **choices: Any) -> Answer:
    """Run one stage alone, even on a scan that `annotate` would not give it.

    `source` is a scan's URL, or content that is in memory. Raises `ScanError` if it has no answer.
    """
    stage = stage_named(stage_name)
    settings = with_digests(Settings(archive="", options=choices), [stage])
    preprocess, answer = _loaded(stage_name, settings.model_dump_json(), device)
    if not isinstance(source, str):
        return answer(preprocess(source))
    scan = _read(source, stage, options, Request(partial(on_content, preprocess)))
    found: Answer = _content_of(guarded(scan, lambda read: answer(read.content)), source)
    return found


def _read(url: str, stage: Stage, options: ReadOptions, request: Request) -> Scan:
    archive = discover_one(url)
    # A source with no format is a file that cannot be read, whose error says why.
    every_task = list(tasks_for(archive, options))
    tasks = [task for task in every_task if task.source.format in ("", *stage.modality.formats)]
    is_one_file = storage.is_file(url) and not url.lower().endswith(".zip")
    if is_one_file:
        request = request._replace(holding=posixpath.basename(url))
    scans = _scans_of(archive.root, tasks, request)
    if is_one_file and not tasks:  # another modality may know what it is, as with 3Shape's meshes named .dcm
        scans = [scan for scan in _scans_of(archive.root, every_task, request) if scan.error]
    return _the_one(scans, url, stage)


def _scans_of(root: str, tasks: list[Task], request: Request) -> list[Scan]:
    with _ONE_AT_A_TIME:
        return [scan for reading in _reader(os.getpid()).read(root, tasks, request) for scan in reading.scans]


def _content_of(scan: Scan, url: str) -> Any:
    if scan.error:
        message = scan.error.message.removeprefix(f"{posixpath.basename(url)}: ")
        raise ScanError(scan.error.reason, f"{url}: {message}")
    return scan.content


def _the_one(scans: list[Scan], url: str, stage: Stage) -> Scan:
    """Choose a folder's only scan. One with no answer counts too, or another patient's would be returned for it."""
    recognised = [
        scan
        for scan in scans
        if scan.form or (scan.kind != Kind.UNKNOWN and scan.error and scan.error.reason.status == "failed")
    ]
    candidates = recognised or scans[:1]
    if len(candidates) != 1:
        raise UsageError(
            f"{url} holds {len(candidates)} {stage.modality.plural}, where one is needed; "
            "`annotate` takes a whole archive"
        )
    return candidates[0]


def _needed_for(stage: Stage) -> list[Stage]:
    return [*stages_that_give(stage.takes), stage]


@lru_cache(maxsize=4)
def _chain(stage_name: str, settings: str, device: str) -> Chain:
    return Chain(Settings.model_validate_json(settings), device, only=_needed_for(stage_named(stage_name)))


@lru_cache(maxsize=4)
def _loaded(
    stage_name: str, settings: str, device: str
) -> tuple[Callable[[Any], Any], Callable[[Any], Answer]]:
    stage = stage_named(stage_name)
    networks = networks_of(stage, Settings.model_validate_json(settings))
    return stage.preprocessor(networks), stage.load(networks, device)


@cache
def _reader(pid: int) -> Reader:
    """Return this process's reader. A forked worker must not share its parent's, or it gets another scan's answer."""
    return Reader()
