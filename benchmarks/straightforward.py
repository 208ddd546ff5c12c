"""The 87 psoriasis features as one would first write them: a library call where there is one, else a loop.

It is the benchmark's baseline, and the tests' independent check of the fast version.
"""

import itertools
import math
from collections import Counter

import cv2
import numpy as np
from scipy import stats
from skimage import color, feature, measure

DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))


def entropy(shares):
    return -sum(share * math.log2(share) for share in shares if share > 0)


def pairs(image, down, right):
    rows = image.tolist()
    for y, x in itertools.product(range(len(rows) - down), range(max(0, -right), len(rows[0]) - max(0, right))):
        yield rows[y][x], rows[y + down][x + right]


def cooccurrence(grey):
    counts = feature.graycomatrix(grey // 8, [1], np.arange(4) * np.pi / 4, 32, symmetric=True).sum(axis=(2, 3))
    cells = {(i + 1, j + 1): share for (i, j), share in np.ndenumerate(counts / counts.sum()) if share}

    def mean(of):
        return sum(share * of(i, j) for (i, j), share in cells.items())

    def distribution(of):
        shares = Counter()
        for (i, j), share in cells.items():
            shares[of(i, j)] += share
        return shares

    centre, gap, margin = mean(lambda i, j: i), mean(lambda i, j: abs(i - j)), distribution(lambda i, j: i)
    variance, joint = mean(lambda i, j: (i - centre) ** 2), entropy(cells.values())
    return {
        "energy": mean(lambda i, j: cells[i, j]),
        "contrast": mean(lambda i, j: (i - j) ** 2),
        "correlation": mean(lambda i, j: (i - centre) * (j - centre)) / (variance or 1),
        "variance": variance,
        "homogeneity": mean(lambda i, j: 1 / (1 + (i - j) ** 2)),
        "sum_average": mean(lambda i, j: i + j),
        "sum_variance": mean(lambda i, j: (i + j - 2 * centre) ** 2),
        "sum_entropy": entropy(distribution(lambda i, j: i + j).values()),
        "entropy": joint,
        "difference_variance": mean(lambda i, j: (abs(i - j) - gap) ** 2),
        "difference_entropy": entropy(distribution(lambda i, j: abs(i - j)).values()),
        "information_1": (joint - mean(lambda i, j: -math.log2(margin[i] * margin[j])))
        / (entropy(margin.values()) or 1),
        "information_2": math.sqrt(1 - 4 ** (joint - entropy(a * b for a in margin.values() for b in margin.values()))),
        "autocorrelation": mean(lambda i, j: i * j),
        "dissimilarity": gap,
        "cluster_shade": mean(lambda i, j: (i + j - 2 * centre) ** 3),
        "cluster_prominence": mean(lambda i, j: (i + j - 2 * centre) ** 4),
        "maximum_probability": max(cells.values()),
        "inverse_difference": mean(lambda i, j: 1 / (1 + abs(i - j))),
        "normalised_homogeneity": mean(lambda i, j: 1 / (1 + ((i - j) / 32) ** 2)),
    }


def run(grey):
    levels = grey // 8 + 1
    diagonals = [image.diagonal(k) for image in (levels, levels[::-1]) for k in range(1 - len(grey), grey.shape[1])]
    lines = (line.tolist() for line in (*levels, *levels.T, *diagonals))
    runs = [(level, len(list(same))) for line in lines for level, same in itertools.groupby(line)]
    powers = {"short_runs": (0, -2), "long_runs": (0, 2), "low_levels": (-2, 0), "high_levels": (2, 0)}
    powers |= {"short_low": (-2, -2), "short_high": (2, -2), "long_low": (-2, 2), "long_high": (2, 2)}
    counts = Counter(runs)
    found = {name: sum(n * i**a * j**b for (i, j), n in counts.items()) / len(runs) for name, (a, b) in powers.items()}
    for name, values in zip(("level", "length"), zip(*runs, strict=True), strict=True):
        found[f"{name}_nonuniformity"] = sum((n / len(runs)) ** 2 for n in Counter(values).values())
    return found | {"run_percentage": len(runs) / (4 * grey.size)}


def histogram(grey):
    values = grey.ravel().astype(float)
    low, median, high = np.percentile(values, [25, 50, 75], method="inverted_cdf")
    shape = {"skewness": stats.skew(values), "kurtosis": stats.kurtosis(values, fisher=False)}
    spread = {"variance": values.var(), "entropy": measure.shannon_entropy(grey), "interquartile_range": high - low}
    energy = sum((n / grey.size) ** 2 for n in Counter(values).values())
    return {"mean": values.mean(), "median": median, "energy": energy, **shape, **spread}


def moment(grey):
    hu = measure.moments_hu(measure.moments_normalized(measure.moments_central(grey.astype(float))))
    return {f"hu_{number}": math.log10(abs(value) + 1e-40) for number, value in enumerate(hu, 1)}


def difference(grey):
    gaps = np.array([abs(a - b) for step in DIRECTIONS for a, b in pairs(grey, *step)])
    shares = np.unique(gaps, return_counts=True)[1] / len(gaps)
    means = {"mean": gaps.mean(), "contrast": (gaps**2).mean(), "homogeneity": (1 / (1 + gaps**2)).mean()}
    return means | {"energy": (shares**2).sum(), "entropy": entropy(shares)}


def tone(grey):
    rows, n = (grey // 8 + 1).tolist(), (grey.shape[0] - 2) * (grey.shape[1] - 2)
    p, s = Counter(), Counter()
    for y, x in itertools.product(range(1, len(rows) - 1), range(1, len(rows[0]) - 1)):
        around = (sum(sum(row[x - 1 : x + 2]) for row in rows[y - 1 : y + 2]) - rows[y][x]) / 8
        p[rows[y][x]] += 1 / n
        s[rows[y][x]] += abs(rows[y][x] - around) / n
    both, weighted = list(itertools.product(p, p)), sum(p[i] * s[i] for i in p)
    return {
        "coarseness": 1 / (weighted + 1e-3),
        "contrast": sum(p[i] * p[j] * (i - j) ** 2 for i, j in both) / (len(both) - len(p) or 1) * s.total(),
        "busyness": weighted / (sum(abs(i * p[i] - j * p[j]) for i, j in both) or 1),
        "complexity": sum(abs(i - j) * (p[i] * s[i] + p[j] * s[j]) / (p[i] + p[j]) for i, j in both),
        "strength": sum((p[i] + p[j]) * (i - j) ** 2 for i, j in both) / (s.total() or 1),
    }


def matrix(grey):
    def gaps(down, right):
        return np.abs(grey.astype(int) - np.roll(grey, (-down, -right), (0, 1)))[
            : len(grey) - down, max(0, -right) : grey.shape[1] - max(0, right)
        ]

    unlike = {step: gaps(*step).mean() for step in itertools.product(range(5), range(-4, 5)) if step > (0, 0)}
    mean, logs = np.mean(list(unlike.values())), np.log(range(1, 5))
    slopes = [
        np.polyfit(logs, [math.log(unlike[k * a, k * b] + 1e-3) for k in range(1, 5)], 1)[0]
        for a, b in ((0, 1), (1, 0))
    ]
    return {
        "coarseness": 100 / (mean + 1e-3),
        "contrast": math.sqrt(((gaps(0, 1) ** 2).mean() + (gaps(1, 0) ** 2).mean()) / 2),
        "periodicity": 1 - min(unlike.values()) / (mean or 1),
        "roughness": 3 - np.mean(slopes),
    }


def skin_features(pixels):
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    families = (cooccurrence, run, histogram, moment, difference, tone, matrix)
    found = {f"{family.__name__}_{name}": value for family in families for name, value in family(grey).items()}
    hsv = color.rgb2hsv(pixels)
    hsv[..., 0] = 360 * np.where(hsv[..., 0] > 0.5, hsv[..., 0] - 1, hsv[..., 0])
    spaces = {"rgb r g b": pixels, "hsv h s v": hsv, "lab l a b": color.rgb2lab(pixels)}
    for names, image in (spaces | {"ycbcr y cb cr": color.rgb2ypbpr(pixels) + np.array([0, 0.5, 0.5])}).items():
        space, *channels = names.split()
        for channel, values in zip(channels, np.moveaxis(image, 2, 0), strict=True):
            found |= {f"{space}_{channel}_mean": values.mean(), f"{space}_{channel}_deviation": values.std()}
    red, green, blue = pixels.mean(axis=(0, 1))
    height, width = (side - side % 8 for side in grey.shape)
    counts = [
        sum(
            np.ptp(grey[y : y + box, x : x + box]) / box + 1
            for y in range(0, height, box)
            for x in range(0, width, box)
        )
        for box in (2, 4, 8)
    ]
    chaoticness = -np.polyfit(np.log([2, 4, 8]), np.log(counts), 1)[0]
    return found | {"redness_to_green": red / green, "redness_to_blue": red / blue, "chaoticness": chaoticness}
