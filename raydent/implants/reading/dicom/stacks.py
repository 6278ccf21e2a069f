"""Split the images of one series into stacks, each of which can be one volume."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from raydent.errors import ScanError
from raydent.implants.reading.dicom.headers import Image
from raydent.implants.reading.geometry import fit_stack
from raydent.implants.reading.repairs import check_holes

MIN_SLICES = 8
"""Where the headers leave a doubt, fewer images than this are more likely scouts or key images than a volume."""
AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
# Headers may round pixel spacings to three or four digits.
SPACING_TOLERANCE = 1e-3
# The distance between two sets of direction cosines that rounding explains: about a tenth of a degree.
_ORIENTATION_TOLERANCE = 2e-3
# A tag with more values than this in one series counts its slices, not its reconstructions.
_MAX_RECONSTRUCTIONS = 8

Stack = list[Image]


def stacks_of(images: list[Image]) -> list[Stack]:
    """Split a series by size and orientation. It may also hold a scout, or one volume cut along three planes."""
    stacks: list[Stack] = []
    for image in images:
        for stack in stacks:
            if _stackable(stack[0], image):
                stack.append(image)
                break
        else:
            stacks.append([image])
    return stacks


def _stackable(first: Image, second: Image) -> bool:
    if (first.format.rows, first.format.columns) != (second.format.rows, second.format.columns):
        return False
    return same_orientation(first.frames[0].orientation, second.frames[0].orientation)


def same_orientation(first: tuple[float, ...] | None, second: tuple[float, ...] | None) -> bool:
    """Compare two values of ImageOrientationPatient. One that is missing equals only another that is missing."""
    if first is None or second is None:
        return first == second
    return math.dist(first, second) < _ORIENTATION_TOLERANCE


def frame_count(stack: Stack) -> int:
    return sum(len(image.frames) for image in stack)


def reconstructions(stack: Stack) -> list[Stack]:
    """Split a stack that is not one volume into those that it holds, largest first, leaving out key images.

    A stack that no tag splits into volumes stays whole, so that reading it says what is wrong.
    """
    if is_one_volume(stack):
        return [stack]
    for parts in _ways_to_split(stack):
        if not 1 < len(parts) <= _MAX_RECONSTRUCTIONS:
            continue
        main, *others = sorted(parts, key=frame_count, reverse=True)
        volumes = [
            main,
            *(part for part in others if frame_count(part) >= min(MIN_SLICES, frame_count(main))),
        ]
        left_out = [image for part in others[len(volumes) - 1 :] for image in part]
        if frame_count(main) > 1 and all(map(is_one_volume, volumes)) and _are_key_images(left_out, main):
            return volumes
    return [stack]


def is_one_volume(stack: Stack) -> bool:
    """Say whether images have one pixel spacing, and each a place of its own on a grid with no wide hole."""
    if len(stack) == 1:
        return True
    # A copy of a file is read once, so it takes no place.
    images = {(one.series_uid, _tags(one), one.instance_number, one.frames): one for one in stack}.values()
    frames = [frame for image in images for frame in image.frames]
    spacings = [frame.pixel_spacing_mm for frame in frames if frame.pixel_spacing_mm]
    if spacings and not np.allclose(spacings, spacings[0], rtol=SPACING_TOLERANCE):
        return False
    positions = [frame.position_mm for frame in frames]
    if not any(positions):
        return len({image.instance_number for image in images} - {None}) == len(frames)
    if None in positions:
        return False
    try:
        grid = fit_stack(np.array(positions), _normal(stack[0]), "a stack")
        if grid.step_mm is not None:
            check_holes(np.unique(grid.slots), float(np.linalg.norm(grid.step_mm)), "a stack")
    except ScanError:
        return False
    return len(set(grid.slots)) == len(frames)


def _tags(image: Image) -> tuple[Hashable, ...]:
    """Return the values that may differ between two reconstructions."""
    return image.image_type, image.frames[0].pixel_spacing_mm, *image.reconstruction


def _ways_to_split(stack: Stack) -> Iterator[list[Stack]]:
    """Yield the stack split by each tag, by all of them, by multi-frame file, and where its slices start again."""
    for values in zip(*map(_tags, stack), strict=True):
        yield _grouped(stack, values)
    yield _grouped(stack, map(_tags, stack))
    yield _grouped(stack, (image.path if len(image.frames) > 1 else None for image in stack))
    yield _passes(stack)


def _grouped(stack: Stack, keys: Iterable[Hashable]) -> list[Stack]:
    """Group images by their `keys`, which are in the same order."""
    groups = defaultdict(list)
    for image, key in zip(stack, keys, strict=True):
        groups[key].append(image)
    return list(groups.values())


def _passes(stack: Stack) -> list[Stack]:
    """Split images, in the order of their instance numbers, wherever one is in a place already taken."""
    if len({image.instance_number for image in stack} - {None}) < len(stack):
        return [stack]
    passes: list[Stack] = [[]]
    taken: set[tuple[float, ...] | None] = set()
    for image in sorted(stack, key=lambda image: image.instance_number or 0):
        if image.frames[0].position_mm in taken:
            passes.append([])
            taken.clear()
        passes[-1].append(image)
        taken.add(image.frames[0].position_mm)
    # With no tag to go by, a few more images may as well be the true slices.
    return passes if min(map(len, passes)) >= MIN_SLICES else [stack]


def _are_key_images(images: list[Image], volume: Stack) -> bool:
    """Say whether a volume is whole without some images: each is of another type, or lies inside it."""
    normal = _normal(volume[0])
    heights = [normal @ frame.position_mm for image in volume for frame in image.frames if frame.position_mm]

    def is_inside(position_mm: tuple[float, ...] | None) -> bool:
        return (
            position_mm is not None and bool(heights) and min(heights) <= normal @ position_mm <= max(heights)
        )

    return all(
        image.image_type != volume[0].image_type or is_inside(image.frames[0].position_mm) for image in images
    )


def _normal(image: Image) -> np.ndarray:
    return np.cross(*np.reshape(image.frames[0].orientation or AXIAL, (2, 3)))
