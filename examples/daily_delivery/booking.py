"""Checks that a shop's three files agree, and writes the day's report."""

import csv
import io
import json
from decimal import Decimal

import filebell


async def rows(files: list[filebell.File]) -> list[dict[str, str]]:
    return [row for file in files for row in csv.DictReader(io.StringIO(await file.read_text()))]


async def book(job: filebell.Job) -> dict[str, object]:
    (header,) = await rows(job.members["header"])
    sales, payments = await rows(job.members["sales"]), await rows(job.members["payments"])
    if len(sales) != int(header["sales"]):
        raise ValueError(f"the header announces {header['sales']} sales, but {len(sales)} came")
    sold, paid = (sum(Decimal(row["amount"]) for row in part) for part in (sales, payments))
    notes = [await file.read_text() for file in job.members["notes"]]
    report = {**job.key, "sold": str(sold), "unpaid": str(sold - paid), "notes": notes}
    (job.output / "report.json").write_text(json.dumps(report))
    return report
