"""The models that a run's settings name, loaded when a scan first needs one."""

import hashlib
from functools import cached_property
from typing import TYPE_CHECKING, Any

from raydent.archive import storage
from raydent.errors import RaydentError
from raydent.results.folder import Settings
from raydent.scans.reading import Needs, Scan
from raydent.teeth.training.dataset_rows import pool_size
from raydent.training import folder

if TYPE_CHECKING:
    from raydent.implants.sites.locator import Locator
    from raydent.teeth.poses.model import PoseModel


def parts(settings: Settings) -> dict[str, str]:
    """The model folder of each network in use."""
    implants = folder.locate(settings.implant_model, network="implants")
    names = ("mspenet", "ird") if settings.ird else ("mspenet",)
    return {"tpnet": folder.locate(settings.pose_model, network="tpnet")} | {
        name: storage.join(implants, name) for name in names
    }


def with_digests(settings: Settings) -> Settings:
    """Check that the models are there, and identify them by content."""
    digests = {}
    for network, url in parts(settings).items():
        folder.describe(url, network=network)
        digests[network] = folder.digest(url)
    pose = digests.pop("tpnet")
    implant = hashlib.sha256("".join(digests.values()).encode()).hexdigest()[:16]
    return settings.model_copy(update={"pose_digest": pose, "implant_digest": implant})


def patients_learned_from(settings: Settings) -> dict[str, list[str]]:
    each = {network: folder.describe(url).patients for network, url in parts(settings).items()}
    return {"teeth": each.pop("tpnet"), "implants": sorted(set().union(*each.values()))}


def needs_of(settings: Settings) -> Needs:
    return Needs(pool_size(folder.describe(parts(settings)["tpnet"]).job["model"]["points"]))


class Models:
    def __init__(self, settings: Settings, device: str) -> None:
        if with_digests(settings) != settings:
            raise RaydentError(
                "A worker sees other models than the run began with: one has changed, or raydent's version differs"
            )
        self.settings, self.device = settings, device

    def load(self, kind: str) -> "PoseModel | Locator":
        return self._locator if kind == "cbct" else self._poses

    def answer(self, scan: Scan) -> dict[str, list[dict[str, Any]]]:
        """The scan's rows, by table."""
        return (
            self._locator.locate(scan.content)
            if scan.kind == "cbct"
            else {"teeth": self._poses.estimate(scan.content)}
        )

    @cached_property
    def _poses(self) -> "PoseModel":
        from raydent.teeth.poses.model import PoseModel

        return PoseModel(parts(self.settings)["tpnet"], device=self.device)

    @cached_property
    def _locator(self) -> "Locator":
        from raydent.implants.sites.locator import Locator

        url = folder.locate(self.settings.implant_model, network="implants")
        return Locator(url, device=self.device, use_ird=self.settings.ird)
