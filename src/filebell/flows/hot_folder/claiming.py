"""A job's claim is also its intent to take its files, which spares a write."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from filebell.flows.hot_folder.cargo import Cargo, Parcel, Role, Stage
from filebell.flows.hot_folder.naming import numbered
from filebell.flows.hot_folder.site import Site
from filebell.model.files import join_path
from filebell.model.jobs import JobFile, JobRecord
from filebell.state import hot_folders, takings
from filebell.state.sql import Txn


def prepare(site: Site, txn: Txn, claimed: Sequence[JobRecord]) -> None:
    fresh = [record for record in claimed if not (record.holds_files and Cargo.is_in(record))]
    for record in fresh:
        cargo = Cargo.of(record) if Cargo.is_in(record) else _pack(site, record)
        aim_at_processing(site, record, cargo)
        for (listener, source), paths in in_source(record, cargo.at("source")).items():
            takings.begin(txn, listener, source, record.id, paths)
        record.holds_files = True
        cargo.keep(record)
    hot_folders.hold(txn, fresh)
    for record in fresh:
        Cargo.vouch_for(record)


def aim_at_processing(site: Site, record: JobRecord, cargo: Cargo) -> None:
    used = {parcel.target or parcel.url for parcel in cargo.parcels}
    for parcel in cargo.at("source", "failed", "processing"):
        folder = site.layout_of(record.files[parcel.file]).processing.join(record.id).url
        is_there = parcel.url.startswith(f"{folder}/")
        if not (parcel.goal or is_there or parcel.role == "folder"):
            # Files of several sources can have the same path.
            names = (join_path(folder, numbered(parcel.path, number)) for number in count())
            parcel.aim("processing", target := next(url for url in names if url not in used))
            used.add(target)


def in_source(record: JobRecord, parcels: Iterable[Parcel]) -> dict[tuple[str, str], set[str]]:
    """The paths that these parcels have in their listeners' snapshots, by listener and source."""
    paths: dict[tuple[str, str], set[str]] = {}
    for parcel in parcels:
        if parcel.role != "shared":
            file = record.files[parcel.file]
            path = file.event.file.path if parcel.role == "member" else parcel.path
            paths.setdefault((file.event.listener, file.source), set()).add(path)
    return paths


def _pack(site: Site, record: JobRecord) -> Cargo:
    parcels: dict[str, Parcel] = {}
    for position, file in enumerate(record.files if record.origin != "replay" else ()):
        is_in_source = file.event.listener and file.event.kind != "deleted"
        if is_in_source and not site.layout_of(file).is_hidden(file.event.file.path):
            parcels |= {parcel.url: parcel for parcel in _parcels(site, position, file)}
    return Cargo(list(parcels.values()))


def _parcels(site: Site, position: int, file: JobFile) -> Iterator[Parcel]:
    info = file.current
    stage: Stage = "processing" if file.place else "source"
    role: Role = "folder" if info.is_folder else "file"
    yield Parcel(position, info.path, role, stage, info.url, info.stamp.native)
    spec = site.around.listeners.get(file.event.listener)
    if (flag := info.indicator) and not (spec and spec.rules.delete_indicator):
        is_own = info.is_folder or file.place or (spec and "{name}" in (spec.rules.indicator or ""))
        url = info.url.removesuffix(info.path) + flag.path
        role = "indicator" if is_own else "shared"
        yield Parcel(position, flag.path, role, stage, url, flag.stamp.native)
