"""A CSV, TSV or Excel file as a header and rows of cells."""

from dmp_jax.tables.delimited import DelimitedSheet
from dmp_jax.tables.streams import file_format
from dmp_jax.tables.workbook import WorkbookSheet

Sheet = DelimitedSheet | WorkbookSheet


def open_sheet(path: str, expected: list[str], *, warn_of_ragged_rows: bool = True) -> Sheet:
    """Opens a CSV, TSV or Excel file and finds its header, with the help of the `expected` names."""
    found = file_format(path)
    if found == "parquet":
        raise ValueError(f"{path} is a Parquet file. Save it as CSV or as an Excel workbook.")
    if found == "text":
        return DelimitedSheet(path, expected, warn_of_ragged_rows=warn_of_ragged_rows)
    return WorkbookSheet(path, expected, is_xlsx=found == "xlsx")
