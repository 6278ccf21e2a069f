"""Tell from the paths of an archive which folder is each scan's patient, where the layout leaves no doubt."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from functools import cache
from typing import NamedTuple

# Words that say what a scan shows, or when or why it was made, and so do not name a patient.
_PLAIN_WORDS = """
    upper lower maxilla maxillary mandible mandibular mand u l ok uk jaw jaws arch arches bite occlusion left right
    tooth teeth crown crowns gingiva gum antagonist fdi cbct ct dvt dicom dcm nifti nii stl ply obj vtp ios intraoral d
    scan scans mesh meshes model models image images slice slices volume volumes photo photos label labels mask masks
    seg segmented unsegmented raw data dataset archive export exports backup files input output copy
    pre post before after initial final baseline followup op treatment retention refinement setup setups stage stages
    train training test testing val validation patients cases loose misc other new old done
    january february march july august september october november december
"""
_CLINIC_WORDS = """
    clinic clinics clinica clinique klinik praxis practice hospital office site centre center branch
    dental dentist doctor dr lab batch scanner
"""
_JAW_WORDS = {"upper", "lower", "maxilla", "maxillary", "mandible", "mandibular", "u", "l"}
_PLAIN, _CLINIC = frozenset(_PLAIN_WORDS.split()), frozenset(_CLINIC_WORDS.split())

_ALONE = r"(?<![^\W_]){}(?![^\W_])"  # with no letter or digit on either side
_DATES_AND_STAGES = re.compile(
    _ALONE.format(
        r"(?:(?:19|20)\d\d[-_.]\d\d?(?:[-_.]\d\d?)?|\d\d?[-_.]\d\d?[-_.](?:19|20)?\d\d|\d+(?:\.\d+){4,}|3d"
        r"|(?:t|v|q|stage|step|visit|setup|week|phase|aligner|tooth|crown|series|study|pa|st|se|im)[ _-]?\d+)"
    ),
    re.IGNORECASE,
)
_PATIENT_NUMBER = re.compile(
    _ALONE.format(r"(?:p|pt|pat|patient|case|sub|subject)(?:[ _-]?\d+)"), re.IGNORECASE
)
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,4}(\.gz)?$", re.IGNORECASE)
_ZIP_SUFFIX = re.compile(r"\.zip(?=/|$)", re.IGNORECASE)
_PHOTOGRAPH = re.compile(r"\.(jpe?g|png)$", re.IGNORECASE)
_WORD = re.compile(r"\d+|[A-Z]?[a-z]+|[^\W\d_]+")
_FDI = re.compile(r"[1-8][1-8]")


class _Path(NamedTuple):
    names: tuple[str, ...]
    """Its folders that might be a patient, outermost first, without their dates and plain words."""
    clinics: tuple[str, ...]
    stem: str
    """Of the file. Empty for a folder of slices."""


def patients_by_layout(paths: Iterable[str]) -> dict[str, str]:
    """Return the patient of each path that has a certain one.

    >>> patients_by_layout(["2019/Ng/upper.stl", "2020/Ng/lower.stl", "north/Li/upper.stl", "north/Wu/upper.stl"])
    {'2019/Ng/upper.stl': 'Ng', '2020/Ng/lower.stl': 'Ng'}
    """
    parsed = _parsed(list(paths))
    under: dict[tuple[str, ...], list[_Path]] = defaultdict(list)
    for each in parsed.values():
        under[each.clinics + each.names[:1]].append(each)
    holds_one = {folder: _holds_one_patient(members) for folder, members in under.items()}

    found: dict[str, str] = {}
    parents: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for path, each in parsed.items():
        numbered = [name for name in each.names if _PATIENT_NUMBER.match(name)]
        if numbered:
            case, above = numbered[0], each.names[: each.names.index(numbered[0])]
        elif holds_one[each.clinics + each.names[:1]]:
            case, above = each.names[0], ()
        elif _PATIENT_NUMBER.fullmatch(in_file := _without_plain_words(each.stem)):
            case, above = in_file, each.names
        else:
            continue
        found[path] = case
        parents[case].add(each.clinics + above)
    # Two clinics may each have a patient 7, or one patient may have been to both.
    return {path: case for path, case in found.items() if len(parents[case]) == 1}


def suggest_pattern(paths: Sequence[str]) -> str | None:
    """Return the `--case-pattern` that finds a likely patient in the most paths.

    >>> suggest_pattern(["north/Li/upper.stl", "north/Wu/upper.stl"])
    '^(?:[^/]*/){1}([^/]+)'
    """
    depth = max(path.count("/") for path in paths)
    patterns = [
        "^([^/]+)/",
        *(f"^(?:[^/]*/){{{level}}}([^/]+)" for level in range(1, depth + 1)),
        "([^/]+)/[^/]+$",
        "([^/_. ]+)[^/]*$",
    ]

    def merit(pattern: str) -> tuple[int, int]:
        captured = [found[1] for path in paths if (found := re.search(pattern, path))]
        likely = [text for text in captured if _might_be_patient(text)]
        return len(likely), len(set(likely))

    best = max(patterns, key=merit)
    return best if merit(best)[0] else None


def _might_be_patient(text: str) -> bool:
    name = _without_plain_words(text)
    return bool(name) and not (_SUFFIX.search(text) or _is_clinic(text) or _is_date(name))


def _parsed(paths: list[str]) -> dict[str, _Path]:
    numbers = {part for path in paths for part in path.split("/") if part.isdecimal()}
    # Among folders numbered 0001 to 5000, 2019 is a patient.
    id_lengths = {len(number) for number in numbers if not _is_date(number)}

    @cache
    def in_folder(folder: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        names, clinics, after_year = [], [], False
        for part in folder.split("/"):
            name = _without_plain_words(part)
            is_date = _is_date(name) and len(name) not in id_lengths
            is_month_or_day = after_year and part.isdecimal() and len(part) <= 2
            after_year = is_date or is_month_or_day
            if _is_clinic(part):
                clinics.append(part)
            elif name and not after_year and name not in names:
                names.append(name)
        return tuple(names), tuple(clinics)

    parsed = {}
    for path in paths:
        unzipped = _ZIP_SUFFIX.sub("", path)
        folder, _, last = unzipped.rpartition("/")
        if _PHOTOGRAPH.search(last):  # a camera's numbering says nothing of whose it is
            parsed[path] = _Path(*in_folder(folder), "")
        elif _SUFFIX.search(last):
            parsed[path] = _Path(*in_folder(folder), _SUFFIX.sub("", last))
        else:
            parsed[path] = _Path(*in_folder(unzipped), "")
    return parsed


def _holds_one_patient(members: list[_Path]) -> bool:
    """Say whether nothing under a folder, neither a subfolder nor a file's name, could be another patient."""
    if any(len(member.names) != 1 for member in members):
        return False
    name = members[0].names[0]
    own_words = set(_words(name))
    in_stems = {_identifying_words(member.stem) - own_words for member in members} - {frozenset()}
    # One unexplained word is harmless under a name with a number, which is likely an ID.
    return len(in_stems) <= any(word.isdecimal() for word in own_words)


@cache
def _identifying_words(stem: str) -> frozenset[str]:
    """Return the words of a file's name that might name a patient. A tooth's number does not."""
    words = {word for word in _words(_DATES_AND_STAGES.sub(" ", stem)) if not _is_date(word)}
    if not words & _JAW_WORDS:
        words = {word for word in words if not _FDI.fullmatch(word)}
    return frozenset(words - _PLAIN)


def _without_plain_words(part: str) -> str:
    """Strip dates, stages and plain words from a name, so that `Ng_upper` and `2019-03-01 Ng` are one patient."""
    if _PATIENT_NUMBER.fullmatch(part):
        return part

    def unless_plain(piece: re.Match[str]) -> str:
        return "" if set(_words(piece[0])) <= _PLAIN else piece[0]

    kept = re.sub(r"[^\W_]+", unless_plain, _DATES_AND_STAGES.sub("", part))
    return re.sub(r"([-_. ])[-_. ]+", r"\1", kept).strip("-_. ()")


def _is_clinic(part: str) -> bool:
    return not _CLINIC.isdisjoint(_words(part)) and not _PATIENT_NUMBER.search(part)


def _is_date(text: str) -> bool:
    """Say whether digits read as a year, a year and month, or a whole date."""
    if not re.fullmatch(r"(19|20)\d\d(\d\d){0,2}", text):
        return False
    try:
        date(int(text[:4]), int(text[4:6] or 1), int(text[6:] or 1))
    except ValueError:
        return False
    return True


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]
