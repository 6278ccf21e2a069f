"""A patient is right or unknown, never a wrong guess."""

import re

import pytest

from raydent.archive.layout import patients_by_layout, suggest_pattern

PEOPLE = ["Ng", "Okafor", "Lindqvist"]
IDS = ["P001", "P002", "P003"]
NUMBERS = ["0041", "2019", "3377"]


def archive(template, patients):
    """Each patient's two jaws, at two visits in different years, by their paths."""
    return {
        template.format(
            patient=patient, year=year, jaw=jaw, visit=visit, clinic=["north", "south"][index % 2]
        ): patient
        for index, patient in enumerate(patients)
        for visit, year in enumerate((2019, 2020), start=1)
        for jaw in ("upper", "lower")
    }


@pytest.mark.parametrize("patients", [PEOPLE, IDS])
@pytest.mark.parametrize(
    "template",
    [
        "{patient}/{jaw}.stl",
        "{year}/{patient}/{jaw}.stl",
        "{year}/03/{patient}/{jaw}.stl",
        "{year}-03-14/{patient}/{jaw}Jaw.stl",
        "{year}0314/{patient}/scans/{jaw}.stl",
        "{jaw}/{patient}/{patient}_{jaw}.obj",
        "train/{patient}/T{visit}/{jaw}.stl",
        "{year}/clinic_{clinic}/{patient}/{jaw}.stl",
        "{patient}/{year}-03-14 pre/{jaw}.stl",
        "{year}-03-14 {patient}/{jaw}.stl",
        "{patient}_{jaw}/model.ply",
        "{patient}/stage {visit}/{visit}1.stl",
        "{patient}/CBCT/DICOM/SE00000{visit}",
        "{patient}/IMG_10{visit}.jpg",
    ],
)
def test_a_layout_that_settles_it(template, patients):
    truth = archive(template, patients)
    assert patients_by_layout(truth) == truth


@pytest.mark.parametrize(
    "template", ["{year}/{clinic}/{patient}/{jaw}.stl", "{clinic}/{patient}_{jaw}.stl", "{patient}.stl"]
)
def test_a_number_marked_as_a_patients_settles_it_anywhere(template):
    truth = archive(template, IDS)
    assert patients_by_layout(truth) == truth


def test_among_numbered_patients_2019_is_one():
    truth = archive("{patient}/{jaw}.stl", NUMBERS)
    assert patients_by_layout(truth) == truth


@pytest.mark.parametrize("patients", [PEOPLE, ["101", "102", "103"]])
@pytest.mark.parametrize(
    "template",
    [
        "{year}/{clinic}/{patient}/{jaw}.stl",
        "{clinic}/{patient}/{year}/{jaw}.stl",
        "{clinic}/{patient}_{jaw}.stl",
        "{year}/{patient}_{jaw}.stl",
        "{jaw}/{patient}.stl",
        "{patient}/{visit}/{jaw}.stl",
    ],
)
def test_otherwise_it_is_unknown_and_the_suggested_pattern_works(template, patients):
    truth = archive(template, patients)
    assert patients_by_layout(truth) == {}
    pattern = suggest_pattern(list(truth))
    assert {path: re.search(pattern, path)[1] for path in truth} == truth


def test_two_clinics_patients_of_one_name_are_not_merged():
    assert patients_by_layout(["north/P1/upper.stl", "south/P1/upper.stl", "south/P2/upper.stl"]) == {
        "south/P2/upper.stl": "P2"
    }


def in_folders(folders):
    return [f"{folder}/upper.stl" for folder in folders.split("|")]


@pytest.mark.parametrize(
    ("folders", "case"),
    [
        ("Ng.zip|Ng (1).zip|Ng - Copy|Ng (upper)", "Ng"),
        ("NgUpper|NgLower|Ng_upper1|Ng 2nd scan|Ng retainer", "Ng"),
        ("20190301_Ng|2020-03-01T103015 Ng|14 Mar 2019 Ng", "Ng"),
        ("2019/April/Ng|2019/May/14/Ng|2019/03-March/Ng", "Ng"),
        ("P12|P12 retainer|P12_L|P12_20190301|P12/Case2", "P12"),
        ("1001_U|1001_L|1001_20190301|1001Upper", "1001"),
        ("P001-P050/P001", "P001"),
        ("2019/1001|2020/1001", "1001"),
        ("Ng|Ng/DICOM/PA000001/ST000001/SE000001", "Ng"),
    ],
)
def test_what_changes_between_visits_makes_no_new_patient(folders, case):
    paths = in_folders(folders)
    assert patients_by_layout(paths) == dict.fromkeys(paths, case)


@pytest.mark.parametrize(
    "folders",
    [
        "004|010|013|013H18FF|a013|CLNVA9MZ|00OMSZGW",
        "mouth-0-0000|mouth-0-0001|mouth-1-0000|mouth-0-2019|head-0-0001|p1",
        "Smith John|Smith Anna|Smith J|McDonald|Müller",
        "T001|T002|D01|D02|TWCYTID9|4eedf1e5-2019-43b2-b4fb-b792486f6fb7",
    ],
)
def test_similar_names_of_different_patients_are_settled(folders):
    assert list(patients_by_layout(in_folders(folders)).values()) == folders.split("|")


@pytest.mark.parametrize(
    "folders",
    [
        "P12|p12",
        "P12|patient_012",
        "P12_001|P12_002",
        "Ng|Ng implant",
        "Müller|Muller",
        "Smith John|John_Smith",
        "Ng_1|Ng_2",
        "Ng1|Ng2",
        "1001_Li|1001_Lee",
        "Ng_190301|Ng_200301",
        "Ng/Case1|Ng/Case2",
        "Ng_Case1001|Ng_Case1002",
        "Case 1 Ng|Case 1 Li",
        "2019-001|2020-001",
        "north/scan1|north/scan2",
        "north/May|north/Jan",
    ],
)
def test_what_may_be_one_patient_or_two_is_unknown(folders):
    assert patients_by_layout(in_folders(folders)) == {}


@pytest.mark.parametrize(
    ("paths", "cases"),
    [
        (in_folders("Ng_20190301|Ng_20200301|20210301_Ng"), "Ng|Ng|Ng"),
        (
            in_folders("Smith John|Smith John 2021|Smith Anna|Smith Anna 2020"),
            "Smith John|Smith John|Smith Anna|Smith Anna",
        ),
        (in_folders("Smith_L|Smith_D"), "Smith_L|Smith_D"),
        (in_folders("Anna Post|Anna New"), "Anna Post|Anna New"),
        (in_folders("Smith_1980-03-02|Smith_1975-11-30"), "Smith_1980-03-02|Smith_1975-11-30"),
        (in_folders("AB-2019-01|AB-2019-02"), "AB-2019-01|AB-2019-02"),
        (in_folders("patient_1-100.zip/Ng|patient_1-100.zip/Li"), "Ng|Li"),
        (["north/PA000001/ST000001/SE000001", "north/PA000002/ST000001/SE000001"], "PA000001|PA000002"),
        (["north/T001_upper.stl", "north/T002_upper.stl"], "T001|T002"),
        (["north/11.nii.gz", "north/12.nii.gz"], "11|12"),
        (["imagesTr/case_001_0000.nii.gz", "imagesTr/case_002_0000.nii.gz"], "case_001|case_002"),
        (["Oberkiefer/Ng.stl", "Unterkiefer/Ng.stl"], "Ng|Ng"),
        (["data_part_1/Ng.stl", "data_part_2/Ng.stl"], "Ng|Ng"),
    ],
)
def test_the_suggested_pattern_settles_what_is_in_doubt(paths, cases):
    assert patients_by_layout(paths) == {}
    pattern = suggest_pattern(paths)
    assert [re.search(pattern, path)[1] for path in paths] == cases.split("|")


@pytest.mark.parametrize(
    "path",
    in_folders(
        "2019/April|2019/Apr|March 2019|20190301_1030|2019-03-01T103015|2019-03-01_10-30-15|01032019"
        "|scan1|New folder (2)|imagesTr|data_part_1|Oberkiefer|P001-P050"
    ),
)
def test_dates_and_plain_folders_are_neither_patients_nor_suggested(path):
    assert patients_by_layout([path]) == {}
    assert suggest_pattern([path]) is None
