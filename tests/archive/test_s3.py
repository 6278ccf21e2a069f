"""What differs on S3, against moto's server on loopback."""

import io
import zipfile

import pytest
from moto.server import ThreadedMotoServer

import raydent
from raydent import RaydentError
from raydent.archive import storage
from raydent.archive.lock import Lock
from raydent.archive.staging import stage
from raydent.archive.zip_index import ZipIndex
from raydent.scans.discovery import discover
from raydent.scans.folders import Folders
from tests.decisions.clinic import RELEASED


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        files = storage.filesystem("s3://bucket")
        files.mkdir("bucket")
        yield files
        type(files).clear_instance_cache()
    server.stop()


def test_objects_are_fetched_and_a_cold_one_is_only_unavailable(s3):
    s3.pipe(
        {"bucket/a/p [1]/x.ply": b"mesh", "bucket/a/p [1]/x.json": b"labels", "bucket/a2/y.ply": b"other"}
    )
    s3.pipe({"bucket/a/out/raydent-results.json": b"{}", "bucket/a/out/journal/1": b"ours"})
    s3.pipe_file("bucket/a/cold.stl", b"ice", StorageClass="GLACIER")
    archive = discover("s3://bucket/a")
    assert [source.name for source in archive.sources] == ["cold.stl", "p [1]/x.ply"]

    staged = stage(archive.root, archive.sources)
    assert next(staged).reason == "unavailable"
    (mesh,), labels = next(staged)
    assert (mesh.name, mesh.read_bytes(), labels.read_bytes()) == ("x.ply", b"mesh", b"labels")
    assert list(staged) == [] and not mesh.exists()


def test_other_bytes_of_the_same_size_change_a_files_version(s3):
    files = []
    for content in (b"one", b"two"):
        storage.write_bytes("s3://bucket/b/x.stl", content)
        files.append(discover("s3://bucket/b").sources[0].files)
    assert files[0] != files[1]


def test_only_one_run_gets_the_lock(s3):
    with Lock("s3://bucket/lock") as lock:
        with pytest.raises(RaydentError, match="Another run"):
            Lock("s3://bucket/lock")
        with pytest.raises(FileExistsError):  # as when two runs list the folder at the same moment
            storage.create(lock.url, b"")
    assert Lock("s3://bucket/lock").number == 2


def test_a_zip_is_a_folder(s3):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("p/x.ply", b"mesh")
        archive.writestr("p/x.json", b"labels")
    s3.pipe({"bucket/z/a.zip": content.getvalue(), "bucket/z/cut.zip": content.getvalue()[:40]})
    s3.pipe_file("bucket/z/cold.zip", content.getvalue(), StorageClass="GLACIER")
    archive = discover("s3://bucket/z")
    assert [source.name for source in archive.sources] == ["a.zip/p/x.ply", "cut.zip"]
    assert [error.partition(":")[0] for error in archive.listing_errors] == ["cold.zip"]

    staged = stage(archive.root, archive.sources)
    (mesh,), labels = next(staged)
    assert (mesh.read_bytes(), labels.read_bytes(), next(staged).reason) == (b"mesh", b"labels", "unreadable")
    assert list(Folders(archive.root, ZipIndex()).named(["a.zip/p/x.ply"])) == ["a.zip/p/x.ply"]


@pytest.mark.usefixtures("in_process")
def test_folder_markers_as_consoles_write_them_are_harmless(s3):
    def mark(*folders):
        for folder in folders:
            s3.call_s3("put_object", Bucket="bucket", Key=f"{folder}/")

    mesh = (RELEASED / "archive/p1/upper.ply").read_bytes()
    mark("marked", "marked/p1", "marked-results")
    s3.pipe_file("bucket/marked/p1/upper.ply", mesh)
    raydent.annotate("s3://bucket/marked", "s3://bucket/marked-results")
    mark(*(f"marked-results/{name}" for name in ("journal", "lock", "decision-log", "attachments", "runs")))
    s3.pipe_file("bucket/marked/p2/upper.ply", mesh)
    for tried in (1, 0):
        summary = raydent.annotate("s3://bucket/marked", "s3://bucket/marked-results")
        assert (summary.tried, summary.overview.done) == (tried, {"arch": 2})
