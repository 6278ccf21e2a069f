import pytest

from raydent.teeth import numbering


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([*range(11, 18), *range(21, 28)], "fdi"),
        ([31, 32, 33, 34, 41], "fdi"),
        ([51, 52, 61], "fdi"),
        (range(18, 32), "universal"),
        ([*range(2, 16), 33], "universal"),
        (range(1, 33), "universal"),
        (range(1, 15), None),
        (range(2, 16), None),
        (range(21, 28), None),  # an upper left in FDI, or lower front teeth in Universal
        ([11], None),
        ([100, 200], None),
    ],
)
def test_the_numbers_settle_it_or_leave_it_open(labels, expected):
    assert numbering.decide(list(labels)) == expected


def test_a_format_that_says_what_it_is_outranks_the_option_unless_its_numbers_deny_it():
    assert numbering.decide([21, 22], stated="universal", implied="fdi") == "fdi"
    assert numbering.decide([2, 3], stated="universal", implied="fdi") == "universal"


@pytest.mark.parametrize(
    ("scheme", "pairs"),
    [
        ("universal", {1: 18, 8: 11, 9: 21, 16: 28, 17: 38, 24: 31, 25: 41, 32: 48, 33: None}),
        ("meshsegnet", {1: 17, 7: 11, 8: 21, 14: 27, 15: None}),
        ("meshsegnet-lower", {1: 47, 7: 41, 8: 31, 14: 37}),
    ],
)
def test_conversion(scheme, pairs):
    assert {label: numbering.to_fdi(label, scheme) for label in pairs} == pairs


@pytest.mark.parametrize(
    ("stem", "number"),
    [
        ("11", 11),
        ("Tooth_11", 11),
        ("Ref_Mesh_Tag=0_FDI=36", 36),
        ("case7_4", 4),
        ("tooth26_smooth", 26),
        ("scan2021", None),
        ("scan_123", None),
    ],
)
def test_numbers_in_names(stem, number):
    assert numbering.number_in_name(stem) == number
