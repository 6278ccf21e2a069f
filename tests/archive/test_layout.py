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
