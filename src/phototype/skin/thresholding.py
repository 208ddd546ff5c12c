"""The KNN paper's pre-processing and segmentation, step by step."""

import cv2
import numpy as np
from scipy import ndimage

from phototype.skin.regions import disc, main_blob


def remove_hair(pixels: np.ndarray) -> np.ndarray:
    """A morphological closing, which fills dark lines thinner than its disc."""
    return cv2.morphologyEx(pixels, cv2.MORPH_CLOSE, disc(max(3, max(pixels.shape) // 40 | 1)))


def threshold_lesion(equalised: np.ndarray) -> np.ndarray:
    """The central area that is darker than its neighbourhood. The paper gives no window or offset."""
    window = max(equalised.shape) | 1
    darker = cv2.adaptiveThreshold(equalised, 1, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY_INV, window, 25)
    return ndimage.binary_fill_holes(main_blob(darker))
