"""Tell from the paths of an archive which folder is each scan's patient, where the layout leaves no doubt."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from raydent.archive.layout_names import (
    PATIENT_NUMBER,
    Name,
    alike,
    identifying_words,
    is_clinic,
    read_name,
    read_names,
    words,
)

_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,4}(\.gz)?$", re.IGNORECASE)
_ZIP_SUFFIX = re.compile(r"\.zip(?=/|$)", re.IGNORECASE)
_PHOTOGRAPH = re.compile(r"\.(jpe?g|png)$", re.IGNORECASE)
_MESH = re.compile(r"\.(stl|ply|obj|off|vtp|vtk)$", re.IGNORECASE)
_YEAR_FOLDER = re.compile(r"(19|20)\d\d([-_.]?\d\d){0,2}")
_PATIENT_NUMBER = re.compile(PATIENT_NUMBER, re.IGNORECASE)
# What a suggested pattern may take of a name: its words up to the next number, or its first word.
_PARTS_OF_A_NAME = (r"[\d_. -]*([^\W\d]*[^\W\d_](?:,? [^\W\d_]+)*)(?![^\W_])", "([^/_. ]+)")


class _Folders(NamedTuple):
    names: tuple[Name, ...]
    """Those that might be a patient, outermost first."""
    groups: tuple[str, ...]
    """The clinics and numbered folders, such as `export2`, that the patient is filed under."""
    serials: tuple[str, ...]
    """Those below the last name that might each hold another patient, such as `scan2` or `PA000002`."""


class _Path(NamedTuple):
    folders: _Folders
    stem: str
    """Of the file. Empty for a folder of slices."""
    is_mesh: bool

    @property
    def top_folder(self) -> tuple[str, ...]:
        """The outermost folder that might be a patient, after the groups that it is in."""
        return (*self.folders.groups, *(name.text for name in self.folders.names[:1]))


def patients_by_layout(paths: Iterable[str]) -> dict[str, str]:
    """Return the patient of each path that has a certain one.

    >>> patients_by_layout(["2019/Ng/upper.stl", "2020/Ng/lower.stl", "north/Li/upper.stl", "north/Wu/upper.stl"])
    {'2019/Ng/upper.stl': 'Ng', '2020/Ng/lower.stl': 'Ng'}
    """
    parsed = _parsed(list(paths))
    under: dict[tuple[str, ...], list[_Path]] = defaultdict(list)
    for each in parsed.values():
        under[each.top_folder].append(each)
    holds_one = cache(lambda folder: _holds_one_patient(under[folder]))

    found: dict[str, str] = {}
    contexts: dict[str, tuple[object, ...]] = {}
    doubtful: set[str] = set()
    for path, each in parsed.items():
        names = each.folders.names
        in_file = read_name(each.stem) if _PATIENT_NUMBER.search(each.stem) else Name("")
        is_by_folder = not any(name.is_patient_number for name in names) and holds_one(each.top_folder)
        level = 0 if is_by_folder else _level_of_patient_number((*names, in_file))
        if level is None:
            continue
        name = (*names, in_file)[level]
        found[path] = name.text
        # Two clinics may each have a patient 7, and Smith_L may not be Smith_D. Or each pair may be one patient.
        context = (each.folders.groups, names[:level], name.marks)
        if contexts.setdefault(name.text, context) != context:
            doubtful.add(name.text)
    doubtful |= alike(contexts)
    return {path: case for path, case in found.items() if case not in doubtful}


def suggest_pattern(paths: Sequence[str]) -> str | None:
    """Return the `--case-pattern` that finds a likely patient in the most paths.

    >>> suggest_pattern(["north/Li/upper.stl", "north/Wu/upper.stl"])
    '^(?:[^/]*/){1}([^/]+)'
    """
    depth = max(path.count("/") for path in paths)
    levels = ["^", *(f"^(?:[^/]*/){{{level}}}" for level in range(1, depth + 1))]
    patterns = [
        "^([^/]+)/",
        *(f"{level}([^/]+)" for level in levels[1:]),
        "([^/]+)/[^/]+$",
        "([^/_. ]+)[^/]*$",
        *(level + part for part in _PARTS_OF_A_NAME for level in levels),
        r"(?i)(?<![\w-])((?:p|pt|pat|patient|case|sub|subject)[ _-]?\d+)[_/. ]",
        r"\b(PA\d+)/",
    ]

    def merit(pattern: str) -> tuple[int, int, int, int]:
        """Count likely captures less unlikely ones, then patients, bare names and spellings."""
        captured = [found[1] for path in paths if (found := re.search(pattern, path))]
        names = read_names(set(captured))
        patients = {text: case for text, name in names.items() if (case := _likely_patient(text, name))}
        likely = [text for text in captured if text in patients]
        bare = sum(_is_bare(text, names[text]) for text in likely)
        return 2 * len(likely) - len(captured), len(set(patients.values())), bare, len(patients)

    merits = {pattern: merit(pattern) for pattern in patterns}
    best = max(merits, key=merits.__getitem__)
    return best if merits[best][0] > 0 else None


def _likely_patient(text: str, name: Name) -> str:
    """Return the patient that a pattern's capture stands for, or nothing if it is unlikely to be one."""
    if _SUFFIX.search(text) or is_clinic(text) or name.is_range:
        return ""
    return text if re.fullmatch(r"(PA|ST)\d+", text) else name.text


def _is_bare(text: str, name: Name) -> bool:
    """Say whether a capture is free of what changes between visits: plain words and dates of this century."""
    lasting_marks = [mark for mark in name.marks if not re.search(r"20\d\d(?![-_.]\d\d?$)", mark)]
    return set(words(text)) <= set(words(" ".join([name.text, *lasting_marks])))


def _parsed(paths: list[str]) -> dict[str, _Path]:
    split = {path: _folder_and_stem(path) for path in paths}
    folders = {folder for folder, _ in split.values()}
    parts_at: dict[int, set[str]] = defaultdict(set)
    for folder in folders:
        for depth, part in enumerate(folder.split("/")):
            parts_at[depth].add(part)
    names = {depth: read_names(parts) for depth, parts in parts_at.items()}
    clinics = {part for parts in parts_at.values() for part in parts if is_clinic(part)}
    read = {folder: _read_folders(folder.split("/"), names, clinics) for folder in folders}
    return {
        path: _Path(read[folder], stem, bool(_MESH.search(path))) for path, (folder, stem) in split.items()
    }


def _folder_and_stem(path: str) -> tuple[str, str]:
    unzipped = _ZIP_SUFFIX.sub("", path)
    folder, _, last = unzipped.rpartition("/")
    if _PHOTOGRAPH.search(last):  # a camera's numbering says nothing of whose it is
        return folder, ""
    return (folder, _SUFFIX.sub("", last)) if _SUFFIX.search(last) else (unzipped, "")


def _read_folders(parts: list[str], by_depth: dict[int, dict[str, Name]], clinics: set[str]) -> _Folders:
    names: list[Name] = []
    groups: list[str] = []
    serials: list[str] = []
    in_date = False
    for depth, part in enumerate(parts):
        name = by_depth[depth][part]
        is_month_or_day = len(part) <= 2 if part.isdecimal() else part.isalpha() and not name.text
        in_date = (in_date and is_month_or_day) or bool(not name.text and _YEAR_FOLDER.fullmatch(part))
        if in_date:
            continue
        if part in clinics:
            groups.append(part)
        elif not name.text:
            serials += name.marks
        elif all(name.text != earlier.text for earlier in names):
            names.append(name)
            groups, serials = groups + serials, []
    return _Folders(tuple(names), tuple(groups), tuple(serials))


def _level_of_patient_number(names: tuple[Name, ...]) -> int | None:
    """Return which of a path's names is its one patient's number, if there is one."""
    levels = [
        level
        for level, name in enumerate(names)
        # Below another name, a case may be one of that patient's treatments.
        if name.is_patient_number and not (level and name.text.lower().startswith("case"))
    ]
    numbers = {words(names[level].text)[-1].lstrip("0") for level in levels}
    return levels[0] if len(numbers) == 1 else None


def _holds_one_patient(members: list[_Path]) -> bool:
    """Say whether nothing under a folder, neither a subfolder nor a file's name, could be another patient."""
    if any(len(member.folders.names) != 1 for member in members):
        return False
    name = members[0].folders.names[0]
    if name.is_range or len({member.folders.serials for member in members} - {()}) > 1:
        return False
    own_words = set(words(" ".join([name.text, *name.marks])))
    in_stems = {identifying_words(member.stem, is_mesh=member.is_mesh) - own_words for member in members}
    # One unexplained word is harmless under a name with a number, which is likely an ID.
    return len(in_stems - {frozenset()}) <= any(word.isdecimal() for word in words(name.text))
