"""The model folders that a run's settings name: where they are, and what identifies them."""

import hashlib
from collections.abc import Sequence

from raydent.archive import storage
from raydent.results.settings import Settings
from raydent.stages.registry import stages
from raydent.stages.stage import Stage
from raydent.training import folder


def networks_of(stage: Stage, settings: Settings) -> dict[str, str]:
    """Return the model folder of each network that a stage uses."""
    if stage.model_option is None:
        return {}
    options = settings.options_of(stage)
    model = options[stage.model_option]
    return stage.networks(str(stage.starter) if model == folder.STARTER else model, options)


def own_models(settings: Settings) -> list[str]:
    """Return the folders of the networks that do not come with raydent."""
    return [
        url
        for stage in stages()
        for url in networks_of(stage, settings).values()
        if not url.startswith(str(stage.starter))
    ]


def with_digests(settings: Settings, among: Sequence[Stage] | None = None) -> Settings:
    """Check that the stages' models are there, make their paths absolute, and identify them by content."""
    options = dict(settings.options)
    for stage in stages():
        if stage.model_option in options and options[stage.model_option] != folder.STARTER:
            options[stage.model_option] = storage.absolute(options[stage.model_option])
    settings = settings.model_copy(update={"options": options})
    digests = {stage.name: _digest(stage, settings) for stage in (stages() if among is None else among)}
    return settings.model_copy(update={"digests": digests})


def _digest(stage: Stage, settings: Settings) -> str:
    digests = []
    for network, url in networks_of(stage, settings).items():
        folder.describe(url, network=network)
        digests.append(folder.digest(url))
    # One network's digest is the stage's too, as format 1 had it.
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()[:16]


def trained_on(stage: Stage, settings: Settings) -> dict[str, list[str]]:
    """Return the hashes of the `patients` and the scans' `fingerprints` that a stage's networks learned from."""
    descriptions = [folder.describe(url) for url in networks_of(stage, settings).values()]
    return {
        "patients": sorted({patient for each in descriptions for patient in each.patients}),
        "fingerprints": sorted({content for each in descriptions for content in each.fingerprints}),
    }
