"""Assertions and conversions that the tests of the readers share."""

import numpy as np
import pytest
import SimpleITK as sitk

from raydent.errors import ScanError
from tests.implants.dicom_files import MATRIX, VOXELS


def assert_volume(volume, voxels=VOXELS, matrix=MATRIX, flags=()):
    np.testing.assert_array_equal(volume.voxels, voxels, strict=True)
    np.testing.assert_allclose(volume.index_to_patient, matrix, atol=1e-5)
    assert volume.flags == flags


def refusal(reason, function, *arguments, **options):
    """The message with which a call fails, for the given reason."""
    with pytest.raises(ScanError) as caught:
        function(*arguments, **options)
    assert caught.value.reason == reason, caught.value.message
    return caught.value.message


def itk_matrix(image):
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    matrix[:3, 3] = image.GetOrigin()
    return matrix


def itk_image(voxels=VOXELS, matrix=MATRIX):
    image = sitk.GetImageFromArray(voxels)
    spacing = np.linalg.norm(matrix[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((matrix[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(matrix[:3, 3].tolist())
    return image
