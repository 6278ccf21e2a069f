"""Run the stages on a scan, each on what the reader or an earlier stage gives it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from raydent.errors import RaydentError
from raydent.results.settings import Settings
from raydent.scans import models
from raydent.scans.reading import Request, guarded
from raydent.stages.modality import Scan
from raydent.stages.registry import stages
from raydent.stages.stage import Answer, Stage


class Preprocessor(NamedTuple):
    name: str
    takes: str
    function: Callable[[Any], Any]


@dataclass
class Outcome:
    """What the stages made of one scan."""

    answers: dict[str, Answer] = field(default_factory=dict)
    """By stage."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """By name, the results of the preprocessors that belong to no stage."""


class Chain:
    """The stages with their models. A model is loaded when a scan first needs it."""

    def __init__(
        self,
        settings: Settings,
        device: str = "cpu",
        *,
        only: Sequence[Stage] | None = None,
        extra: Sequence[Preprocessor] = (),
    ) -> None:
        self._stages = stages() if only is None else only
        if not models.with_digests(settings, self._stages).digests.items() <= settings.digests.items():
            raise RaydentError(
                "A worker sees other models than the run began with: one has changed, or raydent's version differs"
            )
        self._networks = {stage.name: models.networks_of(stage, settings) for stage in self._stages}
        self._device = device
        self._loaded: dict[str, Callable[[Any], Answer]] = {}
        self._preprocessors = [
            *(
                Preprocessor(stage.name, stage.takes, stage.preprocessor(self._networks[stage.name]))
                for stage in self._stages
            ),
            *extra,
        ]

    @property
    def request(self) -> Request:
        """What to ask of the reader process, so that `run` can go on from its answer."""
        return Request(partial(_preprocess_scan, self._preprocessors))

    def run(self, scan: Scan) -> Scan:
        """Return a scan that was read with `request`, with an `Outcome` as its content, or with an error."""
        if not scan.error:
            # Outside the guard: a model that does not load is no fault of the scan.
            for stage in stages_for(scan.form, self._stages):
                if stage.name not in self._loaded:
                    self._loaded[stage.name] = stage.load(self._networks[stage.name], self._device)
        return guarded(scan, self._answer)

    def _answer(self, scan: Scan) -> Outcome:
        outcome = Outcome(inputs=dict(scan.content))
        for stage in stages_for(scan.form, self._stages):
            answer = self._loaded[stage.name](outcome.inputs.pop(stage.name))
            outcome.answers[stage.name] = answer
            if stage.gives:
                outcome.inputs |= _preprocess(self._preprocessors, stage.gives, answer.gives)
        return outcome


def stages_for(form: str, among: Sequence[Stage] | None = None) -> list[Stage]:
    """Return the stages that a scan of this form goes through, in order."""
    forms, found = {form}, []
    for stage in stages() if among is None else among:
        if stage.takes in forms:
            found.append(stage)
            forms.add(stage.gives or form)
    return found


def stages_that_give(form: str) -> list[Stage]:
    """Return the stages that make content of this form from another."""
    return [stage for stage in stages() if stage.gives == form]


def models_key(form: str, settings: Settings) -> str:
    """Name the stages that answer a scan of this form, with their versions and models.

    A scan is answered again when this changes. So a new model redoes only the scans that go through its stage.
    """
    return " ".join(
        f"{stage.name}:{stage.version}:{settings.digests[stage.name]}" for stage in stages_for(form)
    )


def digest_in(models_key: str | None, stage: Stage) -> str | None:
    """Return the digest of a stage's model from a `models_key`, if that stage is in it."""
    parts = [part.split(":") for part in (models_key or "").split()]
    return {name: digest for name, _, digest in parts}.get(stage.name)


def _preprocess_scan(preprocessors: Sequence[Preprocessor], scan: Scan) -> dict[str, Any]:
    return _preprocess(preprocessors, scan.form, scan.content)


def _preprocess(preprocessors: Sequence[Preprocessor], form: str, content: Any) -> dict[str, Any]:
    return {each.name: each.function(content) for each in preprocessors if each.takes == form}
