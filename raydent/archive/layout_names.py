"""Read one folder's or file's name: what in it might name a patient, and what is a date or a plain word."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Set
from functools import lru_cache
from typing import NamedTuple

# Words that say what a scan shows, or when, why or with what it was made, and so do not name a patient.
_PLAIN_WORDS = """
    upper lower maxilla maxillary mandible mandibular mand ok uk jaw jaws arch arches bite occlusion left right
    upperjaw lowerjaw upperarch lowerarch oberkiefer unterkiefer biss superior inferior maxillaire mandibule
    tooth teeth crown crowns gingiva gum antagonist fdi cbct ct dvt dicom dcm nifti nii stl ply obj vtp ios intraoral 3d
    scan scans mesh meshes model models image images slice slices volume volumes photo photos label labels mask masks
    seg segmented unsegmented raw data dataset archive export exports backup files input output copy kopie
    folder ordner neuer untitled download downloads desktop documents temp tmp part tr ts
    pre before after initial final baseline followup op preop postop pretreatment posttreatment treatment
    retention retainer refinement rescan progress setup setups stage stages
    train training test testing val validation patients cases loose misc other done
    trios itero medit primescan cerec 3shape planmeca carestream sirona vatech
    january february july september october november december feb apr jul aug sep sept oct nov dec
"""
_CLINIC_WORDS = """
    clinic clinics clinica clinique klinik praxis practice hospital office site centre center branch
    dental dentist doctor dr lab batch scanner
"""
_PERSONAL_MONTHS = frozenset({"jan", "mar", "march", "april", "may", "jun", "june", "august"})
# Plain words that are also people's names or initials.
_AMBIGUOUS = _PERSONAL_MONTHS | {"u", "l", "d", "post", "new", "old"}
_PLAIN, _CLINIC = frozenset(_PLAIN_WORDS.split()) | _AMBIGUOUS, frozenset(_CLINIC_WORDS.split())
_JAW_WORDS = {"upper", "lower", "maxilla", "maxillary", "mandible", "mandibular", "u", "l"}

# Where words meet with nothing between them: Ng|Upper, scan|1, 1001|Upper.
_JOINT = r"(?-i:(?<=[a-z])(?=[A-Z])|(?<=[a-z]{2})(?=\d)|(?<=\d)(?=[A-Z][a-z]{2}))"


def _whole_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:(?<![^\W_])|{_JOINT})(?:{pattern})(?:(?![^\W_])|{_JOINT})", re.IGNORECASE)


_YEAR, _MONTH, _DAY = r"(?:19\d\d|20[0-3]\d)", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_TIME = r"(?:[-_ t]?(?:[01]\d|2[0-3])(?:[-_.:h]?[0-5]\d){1,2}z?)?"
_MONTH_NAME = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)"
)
_WRITTEN_DATE = (
    rf"(?:{_YEAR}[-_. ]\d\d?[-_. ]\d\d?|\d\d?[-_.]\d\d?[-_.](?:19|20)?\d\d){_TIME}|{_YEAR}[-_.]\d\d?"
    rf"|(?:\d\d?[-_. ]?)?{_MONTH_NAME}(?:[-_. ]?\d\d?,?)?[-_. ]?{_YEAR}|\d\d?[-_. ]?{_MONTH_NAME}(?:\d\d)?"
)
_LONG_DATE_IN_DIGITS = rf"(?:{_YEAR}{_MONTH}{_DAY}|(?:{_DAY}{_MONTH}|{_MONTH}{_DAY}){_YEAR}){_TIME}"
_DATE_IN_DIGITS = rf"{_LONG_DATE_IN_DIGITS}|[12]\d{_MONTH}{_DAY}|{_YEAR}{_MONTH}?"
_STAGE = (
    r"[tvq]\d|\d(?:st|nd|rd|th)|follow[ _-]up"
    r"|(?:stage|step|visit|ses|session|setup|week|month|phase|aligner|tooth|crown|series|se|im)[ _-]?\d+"
)
_MARKER = r"(?:p|pt|pat|patient|case|sub|subject)"
PATIENT_NUMBER = rf"{_MARKER}[ _.#-]{{0,2}}\d+"

_WRITTEN_DATES = _whole_words(_WRITTEN_DATE)
_DATES_IN_DIGITS = _whole_words(_DATE_IN_DIGITS)
_DATES = _whole_words(f"{_WRITTEN_DATE}|{_DATE_IN_DIGITS}")
_STAGES_AND_COPIES = re.compile(rf"\(\d\d?\)|{_whole_words(_STAGE).pattern}", re.IGNORECASE)
_DATES_AND_STAGES = _whole_words(f"{_WRITTEN_DATE}|{_LONG_DATE_IN_DIGITS}|{_STAGE}")
_DICOM_SERIALS = _whole_words(r"\d+(?:\.\d+){4,}|(?:pa|st|study)[ _-]?\d+")
_PIECE = _whole_words(r"[^\W_]+?")
_PIECE_AND_COUNT = _whole_words(r"([^\W_]+?)((?<=[a-z])[ _-]?\d\d?)?")
_PATIENT_NUMBER = _whole_words(PATIENT_NUMBER)
_MARKER_ALONE = re.compile(_MARKER, re.IGNORECASE)
_COUNTER = re.compile(r"(?:[ _-](?:[a-z]?\d\d?|case[ _-]?\d+)|(?-i:(?<=[A-Za-z][a-z]))\d)$", re.IGNORECASE)
_HASH_OR_UUID = re.compile(r"(?=.*[a-f])[0-9a-f-]{16,}", re.IGNORECASE)
_ID_AND_NAME = re.compile(r"(\d{3,})[ _-]\D+")
_WORD = re.compile(r"\d+|[A-Z]?[a-z]+|[^\W\d_]+")
_DIGIT = re.compile(r"\d")
_FDI = re.compile(r"[1-8][1-8]")


class Name(NamedTuple):
    text: str
    """What might name a patient. Empty if nothing does."""
    marks: tuple[str, ...] = ()
    """What was left out of the text but might tell two patients apart, such as an initial or a birth date."""
    is_patient_number: bool = False
    is_range: bool = False
    """Whether a patient's number is followed by another number, as in `P001-P050`."""


def read_name(name: str, *, digits_are_serial: bool = False) -> Name:
    """Strip dates, stages and plain words from a name, so that `Ng_upper` and `2019-03-01 Ng` both read `Ng`.

    >>> read_name("Smith_L_1980-03-02 upper")[:2]
    ('Smith', ('1980-03-02', 'l'))
    """
    if _HASH_OR_UUID.fullmatch(name):
        return Name(name)
    dates: list[re.Match[str]] = []
    serials: list[str] = []
    ambiguous: list[str] = []

    def without_date(found: re.Match[str]) -> str:
        dates.append(found)
        return " "

    def unless_plain(found: re.Match[str]) -> str:
        word = found[1].lower()
        if word not in _PLAIN or (len(word) == 1 and found[2]):  # D01 is an ID
            return found[0]
        if found[2]:
            serials.append(found[0])
        elif word in _AMBIGUOUS:
            ambiguous.append(word)
        return " "

    text = name
    if _DIGIT.search(name):
        serials += _DICOM_SERIALS.findall(text)
        text = _DICOM_SERIALS.sub(" ", text)
        text = (_WRITTEN_DATES if digits_are_serial else _DATES).sub(without_date, text)
        text = _STAGES_AND_COPIES.sub(" ", text)
    text = _tidied(_PIECE_AND_COUNT.sub(unless_plain, text))

    if not text or _MARKER_ALONE.fullmatch(text):
        return Name("", (*serials, *(word for word in ambiguous if word in _PERSONAL_MONTHS)))
    if number := _PATIENT_NUMBER.match(text):
        rest = text[number.end() :]
        if _DIGIT.search(rest):
            return Name(text, is_range=True)
        return Name(number[0], tuple(words(rest)), is_patient_number=True)

    marks = []
    if counter := _COUNTER.search(text):  # Ng_2 is a second visit or a second Ng
        text, marks = text[: counter.start()], words(counter[0])
    if _DIGIT.search(text):  # an ID needs no initial or birth date, but may start again each year
        marks += [date[0] for date in dates if len(date[0]) < len("20190301")]
    else:
        marks += [date[0] for date in dates if date.start() or re.search(r"(?<!\d)19\d\d", date[0])]
        marks += ambiguous
    return Name(text, tuple(marks))


def read_names(names: Set[str]) -> dict[str, Name]:
    """Read the names of one level. Digits are no date where most names of the same shape hold none.

    >>> read = read_names({"0041", "2019", "3377", "Ng 2019"})
    >>> read["2019"].text, read["Ng 2019"].text
    ('2019', 'Ng')
    """
    shapes = {name: _DIGIT.sub("0", name) for name in names}
    dated = Counter(shape for name, shape in shapes.items() if _DATES_IN_DIGITS.search(name))
    alike_in_shape = Counter(shapes.values())
    return {
        name: read_name(name, digits_are_serial=2 * dated[shape] < alike_in_shape[shape])
        for name, shape in shapes.items()
    }


@lru_cache(maxsize=10_000)
def identifying_words(stem: str, *, is_mesh: bool) -> frozenset[str]:
    """Return the words of a file's name that might name a patient. A mesh's tooth number does not."""
    found = set(words(_DATES_AND_STAGES.sub(" ", stem)))
    if is_mesh and not found & _JAW_WORDS:
        found = {word for word in found if not _FDI.fullmatch(word)}
    return frozenset(found - _PLAIN)


def alike(cases: Iterable[str]) -> set[str]:
    """Return the cases that differ from another only in spelling, or by words before or after it.

    >>> sorted(alike(["P12", "patient_012", "P13", "Ng", "Ng implant", "Li"]))
    ['Ng', 'Ng implant', 'P12', 'patient_012']
    """
    pieces = {case: tuple(piece.casefold() for piece in _PIECE.findall(_unaccented(case))) for case in cases}
    spellings = {case: _spelling(case, own) for case, own in pieces.items()}
    uses = Counter(spellings.values())
    found = {case for case, spelling in spellings.items() if uses[spelling] > 1}
    by_pieces = {own: case for case, own in pieces.items()}
    for case, own in pieces.items():
        for cut in range(1, len(own)):
            for shorter in (own[:cut], own[cut:]):
                if shorter in by_pieces:
                    found |= {case, by_pieces[shorter]}
    return found


def is_clinic(name: str) -> bool:
    return not _CLINIC.isdisjoint(words(name)) and not _PATIENT_NUMBER.search(name)


def words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def _spelling(case: str, pieces: tuple[str, ...]) -> str:
    """Return what is left of a case without separators, word order, or the words beside an ID."""
    if named := _ID_AND_NAME.fullmatch(case):
        return named[1].lstrip("0")
    if case.isdecimal() or _PATIENT_NUMBER.fullmatch(case):
        return words(case)[-1].lstrip("0")
    return " ".join(words(" ".join(pieces))) if _DIGIT.search(case) else "".join(sorted(pieces))


def _unaccented(text: str) -> str:
    if text.isascii():
        return text
    return "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))


def _tidied(text: str) -> str:
    """Remove the empty brackets and spare separators that stripped words leave behind."""
    text = re.sub(r"[(\[][-_., ]*[)\]]", " ", text)
    return re.sub(r"([-_. ])[-_. ]+", r"\1", text).strip("-_., ")
