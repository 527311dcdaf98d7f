"""The places that datasets and trained models are published to. Each is laid out like Minari's root."""

import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from gpil_data.errors import GpilError
from gpil_data.files import reading, require, scratch
from gpil_data.store import ID_PATTERN, NAMESPACE_FILE, make_namespaces

FOLDERS = {"dataset": "data", "model": "model"}
MARKER = "metadata.json"  # in such a folder. It is sent last, and shows that the rest is there.


@dataclass(frozen=True)
class Item:
    """What is sent or fetched. Its card lies under its id, beside one folder with everything else."""

    id: str
    kind: Literal["dataset", "model"] = "dataset"

    @property
    def folder(self) -> str:
        return f"{self.id}/{FOLDERS[self.kind]}"

    def missing(self, place: Path, files: Iterable[str]) -> GpilError:
        """The error for a place that has only these files."""
        ending = f"/{FOLDERS[self.kind]}/{MARKER}"
        ids = filter(
            ID_PATTERN.fullmatch, (name.removesuffix(ending) for name in files if name.endswith(ending))
        )
        held = ", ".join(sorted(ids)[:10]) or "none"
        return GpilError(f"there is no {self.kind} {self.id} in {place}, which holds {held}")


class Remote(Protocol):
    """`top` is a local folder that holds, or is to hold, just the one item under its id."""

    def admit(self, item: Item, public: bool) -> None:
        """Refuse if sending would replace something, or show it to others than the user chose."""

    def send(self, top: Path, item: Item, public: bool) -> str: ...

    def fetch(self, item: Item, top: Path) -> None: ...


def remote_at(place: str | Path) -> Remote:
    text = str(place)
    if found := re.fullmatch(r"(hf|gcp)://([\w.-]+)/?", text, re.IGNORECASE):
        return Hub(found[2]) if found[1].lower() == "hf" else Bucket(found[2])
    if (
        not text.strip()
        or re.match(r"\w\w+:/", text)
        or re.search(r"\.(tar|gz|tgz|xz|bz2|7z)$", text.lower())
    ):
        raise GpilError(f"cannot use {text!r}: name hf://OWNER, gcp://BUCKET, a folder, or a .zip file")
    path = Path(place).expanduser()
    return Archive(path) if path.suffix.lower() == ".zip" else Folder(path)


def files_under(folder: Path) -> list[Path]:
    """Metadata comes last, since an item is listed once that is there."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return sorted(files, key=lambda path: path.name == MARKER and path.parent.parent == folder)


def already_there(item: Item, place: object) -> GpilError:
    return GpilError(f"{place} already holds {item.id}; what is published is not replaced")


def require_visibility(place: str, is_public: bool, public: bool) -> None:
    if is_public and not public:
        raise GpilError(f"{place} is public; pass --public, or choose a private destination")
    if public and not is_public:
        raise GpilError(
            f"{place} is private, and may hold other data; make it public yourself, or drop --public"
        )


@dataclass(frozen=True)
class Folder:
    path: Path

    def admit(self, item: Item, public: bool) -> None:
        if (self.path / item.id).exists():
            raise already_there(item, self.path)

    def send(self, top: Path, item: Item, public: bool) -> str:
        with scratch(self.path) as partial:
            shutil.move(top / item.id, partial / "item")
            make_namespaces(self.path, item.id)
            return str((partial / "item").rename(self.path / item.id))

    def fetch(self, item: Item, top: Path) -> None:
        data = self.path / item.folder
        if not data.is_dir():
            markers = self.path.rglob(MARKER)
            raise item.missing(self.path, (path.relative_to(self.path).as_posix() for path in markers))
        if link := next((path for path in data.rglob("*") if path.is_symlink()), None):
            raise GpilError(f"{link} is a link, which could bring in files from outside the {item.kind}")
        shutil.copytree(data, top / item.folder, copy_function=shutil.copyfile)


@dataclass(frozen=True)
class Archive:
    path: Path

    def admit(self, item: Item, public: bool) -> None:
        if self.path.exists():
            raise GpilError(f"{self.path} already exists; choose another name")

    def send(self, top: Path, item: Item, public: bool) -> str:
        make_namespaces(top, item.id)
        with scratch(self.path.parent) as partial:
            with zipfile.ZipFile(partial / "archive", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for file in files_under(top):
                    archive.write(file, file.relative_to(top))
            self.admit(item, public)
            return str((partial / "archive").rename(self.path))

    def fetch(self, item: Item, top: Path) -> None:
        if not self.path.is_file():
            raise GpilError(f"there is no file {self.path}")
        with reading(self.path), zipfile.ZipFile(self.path) as archive:
            members = [info for info in archive.infolist() if info.filename.startswith(f"{item.folder}/")]
            if not members:
                raise item.missing(self.path, archive.namelist())
            if (size := sum(info.file_size for info in members)) > shutil.disk_usage(top).free:
                raise GpilError(f"{self.path} unpacks to {size / 1e9:.1f} GB, more than the disk has free")
            archive.extractall(top, members)


@contextmanager
def talking(place: str, hint: str) -> Iterator[None]:
    """Each client library has its own exceptions for a refusal or a lost connection."""
    try:
        yield
    except GpilError:
        raise
    except Exception as error:
        raise GpilError(f"{place} failed ({' '.join(str(error).split())[:300]}); {hint}") from error


@dataclass(frozen=True)
class Hub:
    """Hugging Face, as Minari uses it: an id's first part is the repository, which lists its datasets.

    Minari's own upload cannot make a repository private, so sending is one commit through the Hub's client.
    """

    owner: str

    @contextmanager
    def client(self) -> Iterator[Any]:
        require("huggingface_hub", "Hugging Face")
        from huggingface_hub import HfApi

        with talking(f"hf://{self.owner}", "check the name, the network, and HF_TOKEN or `hf auth login`"):
            yield HfApi()

    def locate(self, item: Item) -> tuple[str, Path]:
        name, _, inner = item.id.partition("/")
        return f"{self.owner}/{name}", Path(inner)

    def state(self, api: Any, item: Item, public: bool) -> tuple[str, set[str]]:
        """The head and the files of the repository, once it is found fit to take the item."""
        repository, inner = self.locate(item)
        info = api.repo_info(repository, repo_type=item.kind)
        require_visibility(f"hf://{repository}", not info.private, public)
        files = set(api.list_repo_files(repository, repo_type=item.kind, revision=info.sha))
        if any(Path(file).is_relative_to(inner / FOLDERS[item.kind]) for file in files):
            raise already_there(item, f"hf://{self.owner}")
        return info.sha, files

    def admit(self, item: Item, public: bool) -> None:
        with self.client() as api:
            if api.repo_exists(self.locate(item)[0], repo_type=item.kind):
                self.state(api, item, public)

    def send(self, top: Path, item: Item, public: bool) -> str:
        repository, inner = self.locate(item)
        local = top / item.id.partition("/")[0]
        with self.client() as api:
            from huggingface_hub import CommitOperationAdd

            api.create_repo(repository, repo_type=item.kind, private=not public, exist_ok=True)
            head, files = self.state(api, item, public)
            if item.kind == "dataset" and inner.name:
                make_namespaces(top, item.id)
                index: dict[str, Any] = {}
                if NAMESPACE_FILE in files:
                    where = {"repo_type": "dataset", "revision": head, "local_dir": top / ".index"}
                    index = json.loads(
                        Path(api.hf_hub_download(repository, NAMESPACE_FILE, **where)).read_bytes()
                    )
                namespaces = [parent.as_posix() for parent in Path(item.id).parents[:-2]]
                index["datasets"] = sorted({*index.get("datasets", []), item.id})
                index["namespaces"] = sorted({*index.get("namespaces", []), *namespaces})
                (local / NAMESPACE_FILE).write_text(json.dumps(index))
            names = {file.relative_to(local).as_posix(): file for file in files_under(local)}
            added = [
                CommitOperationAdd(n, file) for n, file in names.items() if n not in files - {NAMESPACE_FILE}
            ]
            message = f"Add {item.id}"
            api.create_commit(
                repository, added, commit_message=message, repo_type=item.kind, parent_commit=head
            )
        return f"hf://{self.owner}/{item.id}"

    def fetch(self, item: Item, top: Path) -> None:
        repository, inner = self.locate(item)
        with self.client() as api:
            folder = (inner / FOLDERS[item.kind]).as_posix()
            if f"{folder}/{MARKER}" in api.list_repo_files(repository, repo_type=item.kind):
                local = top / item.id.partition("/")[0]
                api.snapshot_download(
                    repository, repo_type=item.kind, allow_patterns=f"{folder}/*", local_dir=local
                )


@dataclass(frozen=True)
class Bucket:
    """Google Cloud Storage, through Minari's client. The bucket's policy decides who can read."""

    name: str

    @contextmanager
    def client(self) -> Iterator[Any]:
        require("google.cloud.storage", "Google Cloud Storage", "google-cloud-storage")
        from minari.storage.remotes import get_cloud_storage

        address, key = f"gcp://{self.name}", "GOOGLE_APPLICATION_CREDENTIALS"
        with talking(address, f"check the name, the network, and that {key} names a key file"):
            yield get_cloud_storage(address, os.environ.get(key)).bucket

    def admit(self, item: Item, public: bool) -> None:
        with self.client() as bucket:
            bindings = bucket.get_iam_policy(requested_policy_version=3).bindings
            readers = {member for binding in bindings for member in binding["members"]}
            bucket.reload()
            if not bucket.iam_configuration.uniform_bucket_level_access_enabled:
                readers |= {entry["entity"] for entry in bucket.default_object_acl}
            require_visibility(
                f"gcp://{self.name}", bool(readers & {"allUsers", "allAuthenticatedUsers"}), public
            )
            if any(bucket.blob(f"{item.id}/{name}/{MARKER}").exists() for name in FOLDERS.values()):
                raise already_there(item, f"gcp://{self.name}")

    def send(self, top: Path, item: Item, public: bool) -> str:
        with self.client() as bucket:
            for namespace in Path(item.id).parents[:-1]:
                if not (marker := bucket.blob(f"{namespace.as_posix()}/{NAMESPACE_FILE}")).exists():
                    marker.upload_from_string("{}")
            for file in files_under(top / item.id):
                bucket.blob(file.relative_to(top).as_posix()).upload_from_filename(file)
        return f"gcp://{self.name}/{item.id}"

    def fetch(self, item: Item, top: Path) -> None:
        with self.client() as bucket:
            for blob in bucket.list_blobs(prefix=f"{item.folder}/"):
                if ".." not in Path(blob.name).parts and not blob.name.endswith("/"):
                    (top / blob.name).parent.mkdir(parents=True, exist_ok=True)
                    blob.download_to_filename(top / blob.name)
