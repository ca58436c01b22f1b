"""Decides whether two pictures show the same pixels, mirrored, turned, cropped or rescaled.

Keypoints, or the eight ways to lay one picture on the other, suggest an alignment. The pictures
match only if their fine detail then agrees. Outlines are not enough, since all solar cells, or all
plain skies, have the same ones.
"""

from collections.abc import Iterator
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

# Pictures are compared at up to this many pixels a side, and searched for keypoints at this many.
SIDE, KEYPOINT_SIDE, ROUGH_SIDE = 160, 112, 16
KEYPOINTS, LEAST_MATCHES, MATCH_RATIO = 200, 4, 0.85
LEAST_ROUGH_CORRELATION = 0.6
# The common part covers this much of one picture, and this much of the other.
LEAST_OVERLAP, LEAST_OVERLAP_OF_LARGER = 0.5, 0.15
# With fewer pixels of detail, some alignment would fit by chance.
LEAST_DETAIL = 30
# Detail lies between two blurs. From this many grey levels on, faint detail counts as strong does.
FINE, COARSE, FAINT, TIMES_THE_NOISE = 0.8, 1.6, 0.3, 6
MOST_MISMATCH, WORTH_REFINING, NO_MATCH = 0.35, 0.85, 1.0
NEAR_PERFECT = 0.003
# Compression harms detail but keeps the shades. Where those agree so well, a mismatch counts less.
SAME_SHADES, SAME_SHADES_FACTOR = 1.6, 0.2
# Whether the axes are swapped, and the direction of each.
POSES = [(swap, x, y) for swap in (False, True) for x in (1, -1) for y in (1, -1)]
# A mirror reverses the rows of a SIFT descriptor, and the directions in each of its cells.
MIRRORED = np.arange(128).reshape(4, 4, 8)[::-1][:, :, -np.arange(8)].ravel()


def grey(image: Image.Image) -> np.ndarray:
    small = image.convert("L")
    small.thumbnail((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    return np.asarray(small)


class Picture:
    """A picture holds an image from `grey`, and what has been worked out about it."""

    def __init__(self, levels: np.ndarray) -> None:
        self.levels, self.size, self.poses = levels, levels.shape[::-1], _poses(levels)

    @cached_property
    def keypoints(self) -> tuple[np.ndarray, np.ndarray]:
        """Find the keypoints' places, and their descriptors with unit length (RootSIFT)."""
        return _keypoints(self.levels)


def _keypoints(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    own = np.array(levels.shape[::-1])
    zoom = min(KEYPOINT_SIDE / own.max(), 2)
    size = np.maximum(1, np.round(own * zoom)).astype(int)
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    sift = cv2.SIFT.create(KEYPOINTS, contrastThreshold=0.01, enable_precise_upscale=True)
    scaled = cv2.resize(levels, size.tolist(), interpolation=method)
    points, found = sift.detectAndCompute(scaled, None)
    if not points:
        return np.zeros((0, 2), np.float32), np.zeros((0, 128), np.float32)
    places = (np.array([each.pt for each in points]) + 0.5) * own / size - 0.5
    return places.astype(np.float32), np.sqrt(found / found.sum(1, keepdims=True).clip(1))


def _poses(levels: np.ndarray) -> np.ndarray:
    """Make a rough copy in each of `POSES`, without the corners, which turning leaves black."""
    rough = cv2.resize(levels.astype(np.float32), (ROUGH_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    inner = rough[2:-2, 2:-2]
    return np.stack([(inner.T if swap else inner)[::y, ::x].ravel() for swap, x, y in POSES])


def mismatch(one: Picture, other: Picture, strict: bool) -> float:
    """Measure how far their detail differs when aligned: 0 for a copy, 1 for no likeness.

    A `strict` comparison makes no allowance for noise.
    """
    best = NO_MATCH
    for move in _alignments(one, other):
        best = min(best, _mismatch_under(one, other, move, strict))
        if best <= MOST_MISMATCH / 2:
            break
    shades = np.sqrt(np.square(one.poses - other.poses[0]).mean(1).min())
    return best * SAME_SHADES_FACTOR if best <= MOST_MISMATCH and shades <= SAME_SHADES else best


def _alignments(one: Picture, other: Picture) -> Iterator[np.ndarray]:
    """Yield affine maps from places in `one` to places in `other`, the cheapest to find first."""
    rough = np.vstack([one.poses, other.poses[0]])
    rough -= rough.mean(1, keepdims=True)
    rough /= np.linalg.norm(rough, axis=1, keepdims=True) + 1e-6
    correlations = rough[:-1] @ rough[-1]
    if correlations.max() >= LEAST_ROUGH_CORRELATION:
        swap, x, y = POSES[correlations.argmax()]
        linear = np.diag([x, y]) @ (np.eye(2)[::-1] if swap else np.eye(2))
        linear = np.diag(other.size) @ linear / one.size
        shift = (np.subtract(other.size, 1) - linear @ np.subtract(one.size, 1)) / 2
        yield np.column_stack([linear, shift])
    (places, ours), (their_places, theirs) = one.keypoints, other.keypoints
    if min(len(ours), len(theirs)) < LEAST_MATCHES:
        return
    for flip, descriptors in [(1, ours), (-1, ours[:, MIRRORED])]:
        gaps = 1 - descriptors @ theirs.T  # half of the squared distance
        nearest, rows = gaps.argmin(1), np.arange(len(gaps))
        mutual, first = gaps.argmin(0)[nearest] == rows, gaps[rows, nearest]
        gaps[rows, nearest] = 1
        clear = mutual & (first < MATCH_RATIO**2 * gaps.min(1))
        if clear.sum() < LEAST_MATCHES:
            continue
        ends = places[clear] * np.array([flip, 1], np.float32), their_places[nearest[clear]]
        move, agreeing = cv2.estimateAffinePartial2D(*ends, ransacReprojThreshold=3, maxIters=300)
        if move is None or agreeing.sum() < LEAST_MATCHES:
            continue
        yield move * [flip, 1, 1]
        if agreeing.sum() > LEAST_MATCHES:  # a crop may have been stretched as well
            move, _ = cv2.estimateAffine2D(*ends, ransacReprojThreshold=2, maxIters=300)
            if move is not None:
                yield move * [flip, 1, 1]


def _mismatch_under(one: Picture, other: Picture, move: np.ndarray, strict: bool) -> float:
    area = abs(np.linalg.det(move[:, :2]))
    if not 1e-3 < area < 1e3:
        return NO_MATCH
    if area < 1:  # the comparison is on the coarser picture's pixels
        one, other, move, area = other, one, cv2.invertAffineTransform(move), 1 / area
    coarse, fine = one.levels.astype(np.float32), other.levels.astype(np.float32)
    if area > 1.2:
        fine = cv2.GaussianBlur(fine, (0, 0), 0.4 * np.sqrt(area - 1)).astype(np.float32)
    found = _compared(coarse, fine, move, strict)
    if NEAR_PERFECT < found <= WORTH_REFINING:
        steps = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-3)
        everywhere = np.ones(fine.shape, np.uint8)
        try:
            _, move = cv2.findTransformECC(
                coarse, fine, move.astype(np.float32), cv2.MOTION_AFFINE, steps, everywhere, 3
            )
        except cv2.error:  # which is how it says that they drifted apart
            return found
        found = min(found, _compared(coarse, fine, move, strict))
    return found


def _compared(coarse: np.ndarray, fine: np.ndarray, move: np.ndarray, strict: bool) -> float:
    size, back = coarse.shape[::-1], cv2.WARP_INVERSE_MAP
    laid = cv2.warpAffine(fine, move, size, None, back | cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
    common = cv2.warpAffine(np.ones(fine.shape, np.uint8), move, size, None, back) > 0
    shares = common.mean(), common.sum() * abs(np.linalg.det(move[:, :2])) / fine.size
    if max(shares) < LEAST_OVERLAP or min(shares) < LEAST_OVERLAP_OF_LARGER:
        return NO_MATCH
    weight = common.astype(np.float32)
    # Blurred within the common part, so that its border adds no detail of its own.
    layers = cv2.merge([coarse * weight, laid * weight, weight])
    sharp, soft = (
        blurred[..., :2] / (blurred[..., 2:] + 1e-6)
        for blurred in (cv2.GaussianBlur(layers, (0, 0), sigma) for sigma in (FINE, COARSE))
    )
    detail = ((sharp - soft) * weight[..., None]).astype(np.float32)
    energy = cv2.GaussianBlur(detail**2, (0, 0), 1)
    if (detail**2 / (energy + FAINT**2)).sum((0, 1)).min() < LEAST_DETAIL:
        return NO_MATCH
    # The calmest parts of a picture show its noise, which two frames do not have in common.
    noise = 0 if strict else np.sqrt(np.quantile(energy[common][::5], 0.2, axis=0))
    detail /= np.sqrt(energy + np.maximum(FAINT, TIMES_THE_NOISE * (noise - FAINT)) ** 2)
    (ours, both), (_, theirs) = detail.reshape(-1, 2).T @ detail.reshape(-1, 2)
    return float(np.clip(1 - both / np.sqrt(ours * theirs), 0, NO_MATCH))
