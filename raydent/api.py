"""The Python interface. Each command is the function of the same name.

The work is imported when it is called for, so that `import raydent` and `--help` stay quick.
"""

import getpass
import os
from dataclasses import asdict
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from PIL.Image import Image

    from raydent.pipelines.annotate.dry_run import Forecast
    from raydent.pipelines.annotate.run import Annotated
    from raydent.pipelines.phantoms import Generated
    from raydent.pipelines.prepare.run import Prepared
    from raydent.pipelines.train.run import Trained
    from raydent.pipelines.tune.run import Tuned
    from raydent.review.evaluation.figures import Evaluation
    from raydent.review.selection import Exported

Place = str | PurePath
Device = Literal["auto", "cpu", "cuda"]
Direction = Literal["tooth-to-scan", "scan-to-tooth"]


def annotate(
    archive: Place,
    results: Place,
    *,
    segmenter: Place | None = None,
    pose_model: Place | None = None,
    implant_model: Place | None = None,
    corrections: Place | None = None,
    reviewer: str | None = None,
    ird: bool | None = None,
    numbering: str | None = None,
    unit: str | None = None,
    spacing: str | float | None = None,
    case_pattern: str | None = None,
    exclude: list[str] | None = None,
    redo: bool = False,
    retry_failed: bool = False,
    prune: bool = False,
    erase_decisions: bool = False,
    dry_run: bool = False,
    timeout: float = 300,
    device: Device = "auto",
    address: str | None = None,
    cpus: int | None = None,
) -> "Annotated | Forecast":
    """Find tooth poses and implant sites in every scan of an archive that has no answer yet.

    RESULTS remembers the models and the options that change answers. One that is left out keeps its value.

    Args:
        archive: A folder of scans, a CSV or Parquet manifest of them, one scan or one ZIP. Any path may be s3://.
        results: The folder for the tables and the report.
        segmenter: The model folder for arches that have no labels, or `starter`, the default.
        pose_model: A TP-Net model folder, or `starter`, the default.
        implant_model: A folder with the models `mspenet` and `ird` in it, or `starter`, the default.
        corrections: An edited export, as CSV or Slicer markups, a table of labels, or another results folder.
            What a reviewer decided in it goes into the log of decisions, and from there into the tables.
        reviewer: Who made the corrections, where they do not say. By default your user name.
        ird: Keep only sites inside IRD's regions. On by default.
        numbering: fdi, universal, meshsegnet or meshsegnet-lower, for files that do not say.
        unit: The meshes' unit: mm (the default), cm, m, in or um.
        spacing: Millimetres a voxel, as 0.3 or 0.3x0.3x0.5, for scans that record none.
        case_pattern: A regular expression whose first group finds the patient in a scan's path.
        exclude: Leave out the files and folders that match this glob, such as `*_bite.stl`. It may be repeated.
        redo: Accept another archive, model or option, and redo the scans that it affects.
        retry_failed: Try the failed scans again, although their files have not changed.
        prune: Erase the results of scans that are no longer in the archive. It stops if they have decisions.
        erase_decisions: Let `prune` erase decisions too, or go on although files of decisions are missing.
        dry_run: Say what would be done and how long it would take. Nothing is written.
        timeout: The seconds that reading one scan may take.
        device: Where the networks run. `auto` uses GPUs if the cluster has any now; `cuda` asks for them.
        address: The Ray cluster to join. Without it, or RAY_ADDRESS, a private Ray is started here.
        cpus: The size of the private Ray. By default all of this machine's.

    Example:
        >>> annotate("archive", "new-results").overview.done
        {'arch': 4, 'cbct': 1}
    """
    from raydent.pipelines.annotate.plan import Switches, make_plan
    from raydent.review.decisions.importing import read_import

    given = None if corrections is None else read_import(_url(corrections))
    plan = make_plan(
        _url(archive),
        _url(results),
        _reading(numbering, unit, spacing, case_pattern)
        | {"exclude": [exclude] if isinstance(exclude, str) else exclude},
        {
            "segmenter": _text(segmenter),
            "pose_model": _text(pose_model),
            "implant_model": _text(implant_model),
            "ird": ird,
        },
        Switches(redo, retry_failed, prune, erase_decisions, timeout),
    )
    if dry_run:
        from raydent.pipelines.annotate.dry_run import forecast

        return forecast(plan, cpus=cpus)

    from raydent.pipelines.annotate.run import Machines, annotate

    return annotate(plan, given, Machines(device, address, cpus), reviewer=reviewer or _user_name())


def evaluate(
    results: Place, labels: Place, *, pose_direction: Direction = "tooth-to-scan", axes: str = "x,y,z"
) -> "Evaluation":
    """Compare results with labels.

    Args:
        results: A folder that `annotate` wrote.
        labels: A CSV or Parquet table, a folder with tables named teeth and implants, one of Slicer markups,
            or one of Teeth3DS JSON files at the scans' paths.
        pose_direction: Which way the labels' poses map.
        axes: The labels' axes in terms of ours, such as `-y,x,z` or `13:x,y,z 24:-x,-y,z`.

    Example:
        >>> evaluate("results", "archive/teeth.csv")["teeth"]["flips"]
        0
    """
    from raydent.review.evaluation.run import evaluate
    from raydent.stages.labelling import Convention

    return evaluate(_url(results), os.fspath(labels), Convention(pose_direction, axes))


def export(
    results: Place,
    out: Place,
    *,
    format: str = "csv",
    queue: bool = False,
    share: float | None = None,
    scan: list[str] | None = None,
) -> "Exported":
    """Write results for other programs. CSV and Slicer exports can be corrected, and then read back as labels.

    Args:
        results: A folder that `annotate` wrote.
        out: A new folder.
        format: `csv` for tables; `slicer` for 3D Slicer's markups, a plane a tooth and a line an implant;
            `teeth3ds` for the arches' segmentations, a JSON file each; or `coco` for CBCT slices.
        queue: Only the review queue, worst first.
        share: Queue every flagged answer, then the least certain ones, up to this share of all answers.
            By default 0.15.
        scan: Only this scan, named as in the results. It may be repeated.

    Example:
        >>> export("results", "exported", scan=["mouth-0-0000/upper.ply"]).counts["scans"]
        1
    """
    from raydent.pipelines.export import export
    from raydent.review.queue import SHARE

    return export(
        _url(results),
        _url(out),
        format=format,
        queue_share=SHARE if queue and share is None else share,
        scans=[scan] if isinstance(scan, str) else scan or [],
    )


def draw(results: Place, scan: str) -> "Image":
    """Return one scan with its answer drawn in, as a Pillow image, which a notebook shows. No Ray is started.

    Example:
        >>> draw("results", "mouth-0-0000/upper.ply").mode
        'RGB'
    """
    from raydent.results.folder import Results
    from raydent.review.report.pictures import draw

    return draw(Results(_url(results)), scan)


def prepare(
    archive: Place,
    labels: Place,
    dataset: Place,
    *,
    validation_share: float = 0.15,
    test_share: float = 0.1,
    case_pattern: str | None = None,
    pose_direction: Direction = "tooth-to-scan",
    axes: str = "x,y,z",
    accept_labels: bool = False,
    numbering: str | None = None,
    unit: str | None = None,
    spacing: str | float | None = None,
    address: str | None = None,
    cpus: int | None = None,
) -> "Prepared":
    """Turn an archive and its labels into a dataset for training, split by patient.

    Args:
        archive: A folder of scans, or a CSV or Parquet manifest of them.
        labels: A CSV or Parquet table, a folder with tables named teeth and implants or with Slicer markups,
            RESULTS for what is reviewed in it, the word `segmentations` for the arches' own labels,
            or the word `masks` for a cylinder mask beside each volume.
            RESULTS also gives its patients, and any of the options below that is left out.
        dataset: The folder to write.
        validation_share: The share of patients that training is checked and calibrated on.
        test_share: The share of patients that training never sees.
        case_pattern: A regular expression whose first group finds the patient in a scan's path.
        pose_direction: Which way the labels' poses map.
        axes: The labels' axes in terms of ours, such as `-y,x,z` or `13:x,y,z 24:-x,-y,z`.
        accept_labels: Go on although the labels do not seem to fit their scans.
        numbering: fdi, universal, meshsegnet or meshsegnet-lower, for files that do not say.
        unit: The meshes' unit: mm (the default), cm, m, in or um. Labels are always in millimetres.
        spacing: Millimetres a voxel, as 0.3 or 0.3x0.3x0.5, for scans that record none.
        address: The Ray cluster to join. Without it, or RAY_ADDRESS, a private Ray is started here.
        cpus: The size of the private Ray. By default all of this machine's.

    Example:
        >>> sorted(prepare("archive", "archive/teeth.csv", "new-dataset").patients)
        ['train', 'validation']
    """
    from raydent.archive.output_folders import require_writable
    from raydent.pipelines.prepare.plan import make_plan
    from raydent.pipelines.prepare.run import prepare
    from raydent.review.labels import read_labels
    from raydent.stages.labelling import Convention

    require_writable(_url(dataset), "dataset")
    labelled = read_labels(os.fspath(labels), Convention(pose_direction, axes))
    return prepare(
        make_plan(_url(archive), labelled, _reading(numbering, unit, spacing, case_pattern)),
        _url(dataset),
        validation_share=validation_share,
        test_share=test_share,
        accept_labels=accept_labels,
        address=address,
        cpus=cpus,
    )


def train(
    job: Place, *overrides: str, address: str | None = None, cpus: int | None = None, **settings: Any
) -> "Trained":
    """Train a network. After an interruption, the same call goes on from the last epoch.

    Args:
        job: A YAML job file.
        overrides: Settings to lay over the job's, such as dataset=D output=O epochs=N model.points=256.
        address: The Ray cluster to join. Without it, or RAY_ADDRESS, a private Ray is started here.
        cpus: The size of the private Ray. By default all of this machine's.
        settings: More overrides, as Python values.

    Example:
        >>> trained = train("jobs/tpnet-finetune.yaml", dataset="dataset", output="model", epochs=1, batch_size=8)
        >>> trained.metrics["flipped_share"]
        0.0
    """
    from raydent.pipelines.train.run import train

    return train(_url(job), _overrides(overrides, settings), address=address, cpus=cpus)


def tune(
    job: Place, *overrides: str, address: str | None = None, cpus: int | None = None, **settings: Any
) -> "Tuned":
    """Search a job's settings, and say whether the best beats the paper's by more than noise.

    After an interruption, the same call goes on, and no finished trial is lost or repeated.

    Args:
        job: A YAML job file with a `search` section.
        overrides: Settings to lay over the job's, such as dataset=D output=O epochs=N search.trials=10.
        address: The Ray cluster to join. Without it, or RAY_ADDRESS, a private Ray is started here.
        cpus: The size of the private Ray. By default all of this machine's.
        settings: More overrides, as Python values.

    Example:
        >>> short = {"dataset": "dataset", "output": "search", "epochs": 1, "batch_size": 8}
        >>> list(tune("jobs/tune-backbone.yaml", "search.seeds=1", **short).best)
        ['model.backbone']
    """
    from raydent.pipelines.tune.run import tune

    return tune(_url(job), _overrides(overrides, settings), address=address, cpus=cpus)


def phantoms(
    out: Place,
    *,
    arches: int = 12,
    raw_arches: int = 0,
    volumes: int = 3,
    seed: int = 0,
    for_training: bool = False,
) -> "Generated":
    """Generate an archive of arches and CBCT scans, with exact labels in teeth.csv and implants.csv.

    Args:
        out: A new folder.
        arches: How many arches, two to a patient.
        raw_arches: How many more arches, as STL files with no segmentation.
        volumes: How many CBCT patients.
        seed: The same seed gives the same scans.
        for_training: Write each CBCT patient in a form that is cheaper to make than a whole DICOM series.

    Example:
        >>> phantoms("generated", arches=2, volumes=0).arches
        2
    """
    from raydent.pipelines.phantoms import phantoms

    return phantoms(
        _url(out), arches=arches, raw_arches=raw_arches, volumes=volumes, seed=seed, for_training=for_training
    )


def segment_teeth(
    mesh: Any, *, model: Place = "starter", unit: str | None = None, device: str = "cpu"
) -> "np.ndarray":
    """Return the FDI number of each face of an arch, or 0 for gum, with no Ray started.

    `mesh` is a path, a Trimesh, or a pair of (n, 3) vertices and (m, 3) faces. The result is (m,) uint8, in the
    order of the faces. Labels in a file are ignored. Raises `ScanError` if it cannot be read, or has no teeth.

    Example:
        >>> sorted(set(segment_teeth("archive/mouth-0-0000/upper.ply").tolist()))[:4]
        [0, 11, 12, 13]
    """
    from raydent.archive.options import parse_options
    from raydent.pipelines.single import answer_of_one
    from raydent.teeth.reading.scan import surface_in_memory
    from raydent.teeth.segmentation.stage import face_fdis_in

    options = parse_options(None, unit, None)
    is_path = isinstance(mesh, str | PurePath)
    source = _url(mesh) if is_path else surface_in_memory(mesh, unit=options.unit or "mm")
    answer = answer_of_one(source, "segmentation", options, device, segmenter=os.fspath(model))
    assert answer.attachment is not None
    return face_fdis_in(answer.attachment)


def estimate_poses(
    path: Place,
    *,
    model: Place = "starter",
    segmenter: Place = "starter",
    numbering: str | None = None,
    unit: str | None = None,
    device: str = "cpu",
) -> "pa.Table":
    """Return one mesh's rows of the `teeth` table, with no Ray started.

    An arch with no labels is segmented first. Raises `ScanError` if the mesh has no answer.

    Example:
        >>> estimate_poses("archive/mouth-0-0000/upper.ply")["fdi"].to_pylist()[:3]
        [11, 12, 13]
    """
    from raydent.archive.options import parse_options
    from raydent.pipelines.single import table_of_one

    return table_of_one(
        _url(path),
        "poses",
        "teeth",
        parse_options(numbering, unit, None),
        device,
        pose_model=os.fspath(model),
        segmenter=os.fspath(segmenter),
    )


def locate_implants(
    path: Place,
    *,
    model: Place = "starter",
    spacing: str | float | None = None,
    ird: bool = True,
    device: str = "cpu",
) -> "pa.Table":
    """Return one CBCT scan's rows of the `implants` table, with no Ray started.

    Raises `ScanError` if it has no answer. `path` is a volume file, a DICOM folder, or any slice of one.

    Example:
        >>> locate_implants("archive/head-0-0000/cbct")["jaw"].to_pylist()
        ['lower', 'lower']
    """
    from raydent.archive.options import parse_options
    from raydent.pipelines.single import table_of_one

    return table_of_one(
        _url(path),
        "implants",
        "implants",
        parse_options(None, None, spacing),
        device,
        implant_model=os.fspath(model),
        ird=ird,
    )


def _url(place: Place) -> str:
    from raydent.archive import storage

    return storage.absolute(place)


def _reading(
    numbering: str | None, unit: str | None, spacing: str | float | None, case_pattern: str | None
) -> dict[str, Any]:
    """Return the options for reading an archive, checked, under the names that `Settings` has for them."""
    from raydent.archive.options import parse_options

    return {**asdict(parse_options(numbering, unit, spacing)), "case_pattern": case_pattern}


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a user with no name
        return "unknown"


def _text(place: Place | None) -> str | None:
    return None if place is None else os.fspath(place)


def _overrides(pairs: tuple[str, ...], settings: dict[str, Any]) -> dict[str, Any]:
    from raydent.pipelines.train.job_files import parse_overrides

    return parse_overrides(pairs) | {
        key: os.fspath(value) if isinstance(value, PurePath) else value for key, value in settings.items()
    }
