"""The figures that the papers print, and the number of repeats that our verdicts ask for."""

PAPER_DMP, UNCONSTRAINED, CONSTRAINED, L1_SVM = "DMP (paper)", "DWSC-Un", "DWSC-Con", "L1-SVM"
# Ends the label of a row that has the datum-wise paper's own settings.
AS_IN_2011 = " (2011)"

# Yang, Zhan, Fan and Jiang (ACML 2017), Tables 1 and 2: each method's lowest error, and its mean cost there.
_ERROR_AND_COST = {
    "letter": {PAPER_DMP: (0.164, 2.867), "Lptree": (0.180, 3.000), "DAG": (0.179, 2.931)},
    "landsat": {PAPER_DMP: (0.106, 3.996), "Lptree": (0.130, 4.000), "DAG": (0.130, 3.735)},
    "miniboone": {
        PAPER_DMP: (0.082, 42.0),
        "DAG": (0.089, 50.0),
        "CSTC": (0.160, 45.1),
        "ASTC": (0.103, 45.1),
        "Greedy Miser": (0.073, 43.1),
    },
    "forest": {
        PAPER_DMP: (0.137, 38.0),
        "DAG": (0.213, 34.5),
        "CSTC": (0.249, 49.0),
        "ASTC": (0.236, 45.1),
        "Greedy Miser": (0.144, 42.1),
    },
    "cifar10": {
        PAPER_DMP: (0.291, 250.0),
        "DAG": (0.315, 250.0),
        "CSTC": (0.335, 240.0),
        "ASTC": (0.339, 225.0),
        "Greedy Miser": (0.295, 229.0),
    },
    "nus_wide": {PAPER_DMP: (0.351, 1.0), "CSTC": (0.357, 1.0), "Greedy Miser": (0.361, 1.0)},
    "scene": {PAPER_DMP: (0.297, 0.829), "CSTC": (0.317, 0.987), "Greedy Miser": (0.341, 0.715)},
}
_DMP_DEVIATION = {
    "letter": 0.031,
    "landsat": 0.020,
    "miniboone": 0.042,
    "forest": 0.029,
    "cifar10": 0.013,
    "nus_wide": 0.006,
    "scene": 0.046,
}

SPARSITIES = (0.8, 0.6, 0.4)
# Dulac-Arnold, Denoyer, Preux and Gallinari (ECML PKDD 2011), Tables 2 and 3: accuracy in percent, as
# (Un, Con, L1-SVM) at each of SPARSITIES. One entry for splice is printed as 0.00, and is taken as missing.
_ACCURACY: dict[str, tuple[tuple[float | None, ...], ...]] = {
    "australian": ((83.58, 84.13, 83.47), (84.33, 84.19, 83.47), (84.85, 84.28, 83.70)),
    "breast-cancer": ((82.65, 82.60, 90.26), (96.92, 95.98, 93.41), (96.50, 97.01, 94.84)),
    "diabetes": ((70.65, 69.69, 62.27), (72.67, 70.90, 67.30), (73.82, 73.62, 72.14)),
    "german.numer": ((70.03, 70.62, 69.72), (71.50, 72.37, 71.97), (72.96, 74.05, 72.68)),
    "heart": ((70.34, 68.87, 69.20), (77.15, 80.34, 78.83), (80.48, 80.40, 80.58)),
    "ionosphere": ((77.31, 78.40, 71.15), (82.94, 82.68, 78.18), (84.96, 84.16, 79.64)),
    "liver-disorders": ((58.93, 59.55, 60.84), (60.10, 58.81, 60.96), (59.33, 60.84, 61.33)),
    "sonar": ((68.19, 64.71, 65.77), (72.18, 69.76, 69.37), (73.73, 71.60, 65.77)),
    "splice": ((72.86, 76.79, 72.78), (74.98, 77.88, 70.36), (77.09, None, 69.35)),
    "svmguide3": ((77.71, 77.78, 76.87), (78.55, 78.63, 78.15), (79.38, 79.47, 78.37)),
    "segment": ((43.78, 41.13, 38.22), (55.10, 53.60, 44.80), (56.54, 56.99, 47.00)),
    "vehicle": ((40.32, 40.37, 41.04), (49.96, 49.31, 53.68), (51.86, 51.53, 53.77)),
    "vowel": ((19.85, 19.49, 14.41), (28.01, 31.45, 24.58), (32.09, 32.74, 26.69)),
    "wine": ((76.21, 75.04, 72.00), (80.18, 81.84, 94.00), (83.23, 80.93, 96.00)),
}

_TITLES = {
    "letter": "Letter",
    "landsat": "Landsat",
    "miniboone": "MiniBooNE",
    "forest": "Forest, 7 classes",
    "forest_binary": "Forest, 2 classes",
    "cifar10": "CIFAR-10, 10 classes",
    "cifar10_binary": "CIFAR-10, 2 classes",
    "nus_wide": "NUS-WIDE",
    "scene": "Scene",
}


def title(dataset: str) -> str:
    return _TITLES.get(dataset, dataset)


def error_and_cost(dataset: str) -> dict[str, tuple[float, float]]:
    """By method. Both readings of a set are held to the paper's one row."""
    return _ERROR_AND_COST[dataset.removesuffix("_binary")]


def dmp_deviation(dataset: str) -> float:
    """The standard deviation that the paper gives for DMP's error."""
    return _DMP_DEVIATION[dataset.removesuffix("_binary")]


def row_of(method: str) -> str:
    """The label of the published row that one of ours is set beside."""
    return method.removesuffix(AS_IN_2011)


def accuracy(dataset: str, method: str, sparsity: float) -> float | None:
    """In percent; None where the paper gives none."""
    row = _ACCURACY[dataset][SPARSITIES.index(sparsity)]
    return dict(zip((UNCONSTRAINED, CONSTRAINED, L1_SVM), row, strict=True)).get(row_of(method))


def repeats_needed(dataset: str) -> int:
    """With fewer repeats than this, a verdict is provisional."""
    return {"letter": 10, "landsat": 10, "scene": 5}.get(dataset, 3)
