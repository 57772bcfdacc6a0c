"""Reads public tables that come with prices."""

from pathlib import Path

import numpy as np
import pandas as pd

import dmp_jax as dmp

Table = tuple[pd.DataFrame, np.ndarray, dmp.Modalities]


def _turney(folder: Path) -> dmp.Modalities:
    """Peter Turney's prices, with the blood tests' common part as a fee."""
    prices = pd.read_csv(next(folder.glob("costs/*.expense")), sep=r"[:,]\s*", header=None, engine="python")
    rows = [
        {"name": name, "cost": own, "columns": [name], "requires": ["blood draw"] if full > own else []}
        for name, full, own in prices.itertuples(index=False)
    ]
    fee = {"name": "blood draw", "cost": round((prices[1] - prices[2]).max(), 2)}
    return dmp.Modalities.from_rows([*rows, fee])


def hepatitis(folder: Path) -> Table:
    prices = _turney(folder)
    x = pd.read_csv(folder / "hepatitis.data", names=["outcome", *prices.names], na_values="?")
    y = x.pop("outcome").to_numpy()
    return x, y, prices


def thyroid(folder: Path) -> Table:
    """Both of UCI's `ann` files, less the index that is computed from two other columns and has no price."""
    prices = _turney(folder)
    rows = np.concatenate([np.loadtxt(folder / f"ann-{part}.data") for part in ("train", "test")])
    return pd.DataFrame(rows[:, : len(prices)], columns=prices.names), rows[:, -1].astype(int), prices


def from_folder(folder: Path) -> Table:
    """`table.csv.gz`, with a `label` and a `split` column, and `prices.csv`."""
    x = pd.read_csv(folder / "table.csv.gz").drop(columns="split")
    y = x.pop("label").to_numpy()
    return x, y, dmp.Modalities.from_csv(folder / "prices.csv")
