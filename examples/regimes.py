"""Find the regimes in a series: fit a Gaussian HMM, then decode it.

python examples/regimes.py                          # US output growth, from statsmodels
python examples/regimes.py FILE.csv --column NAME   # your own; empty cells are missing
"""

import argparse
import sys

import numpy as np
import pandas as pd

import jaxhmm


def output_growth() -> pd.Series:
    """Quarterly growth of real US GDP in percent, 1959 to 2009, from the St. Louis Fed's FRED."""
    from statsmodels.datasets import macrodata

    table = macrodata.load_pandas().data
    table.index = [f"{y:.0f}Q{q:.0f}" for y, q in zip(table.year, table.quarter, strict=True)]
    return 100 * np.log(table.realgdp).diff()[1:]


def read_column(path: str, name: str | None, separator: str, decimal: str) -> pd.Series:
    """The named column, or the only one, by line number."""
    table = pd.read_csv(path, sep=separator, dtype=str, skip_blank_lines=False, index_col=False)
    table.index = [f"line {number}" for number in range(2, len(table) + 2)]
    found = [x for x in table if name is None or x.strip().casefold() == name.strip().casefold()]
    if len(found) != 1:
        raise ValueError(
            f"choose one of the columns {list(table)} with --column, or set --separator"
        )
    if pd.notna(pd.to_numeric(found[0].replace(decimal, "."), errors="coerce")):
        raise ValueError(f"line 1 holds the number {found[0]}, but must name the columns")
    cells = table.replace(r"^\s*$", None, regex=True).dropna(how="all")[found[0]].str.strip()
    numbers = pd.to_numeric(cells.str.replace(decimal, "."), errors="coerce")
    if len(wrong := cells[numbers.isna() & cells.notna()]):
        raise ValueError(
            f"{wrong.index[0]} holds {wrong.iloc[0]!r}, which is no number; see --decimal"
        )
    return numbers


def main() -> None:
    parser = argparse.ArgumentParser(description="Find the regimes in a series.")
    parser.add_argument("file", nargs="?", help="UTF-8 CSV with a header; blank rows are skipped")
    parser.add_argument("--column")
    parser.add_argument("--separator", default=",")
    parser.add_argument("--decimal", default=".")
    parser.add_argument("--states", type=int, default=2)
    options = parser.parse_args()
    try:
        given = options.file, options.column, options.separator, options.decimal
        series = read_column(*given) if options.file else output_growth()
        result = jaxhmm.fit(series, options.states)
    except (OSError, ValueError) as error:
        sys.exit(f"{options.file or 'error'}: {error}")

    model = result.model
    print(f"log-likelihood {result.log_likelihood:.2f}, {result.stop}", *result.notes, sep="\n")
    rows = model.emission.means, model.emission.covariances**0.5, model.transition.diagonal()
    for state, (mean, deviation, stay) in enumerate(zip(*rows, strict=True)):
        print(f"state {state}: mean {mean:.3g}, deviation {deviation:.3g}, stays {stay:.0%}")
    for start, end, state in model.segments(model.viterbi(series)):
        print(f"{series.index[start]} to {series.index[end - 1]}: state {state}")


if __name__ == "__main__":
    main()
