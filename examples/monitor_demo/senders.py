"""The partners who send the demo's files. Each is a generator that yields the seconds to wait."""

import itertools
import random
import time


def rows(count):
    return "".join(f"{number},widget,{random.randint(1, 99)}\n" for number in range(count))


def orders(folder):
    for count in itertools.count():
        text = rows(random.randint(40, 4000)) + ("0,unlucky,1\n" if count % 60 == 1 else "")
        (folder / f"orders_{4100 + count}.csv").write_text(text)
        yield random.uniform(2, 6) if count > 2 else 0.2


def store_sales(folder):
    (folder / "HDR_porto_0.csv").write_text(rows(1))  # Its lines never come.
    for run, store in enumerate(itertools.cycle(["berlin", "lyon", "leeds"]), 1):
        (folder / f"HDR_{store}_{run}.csv").write_text(rows(1))
        yield 8
        (folder / f"LINES_{store}_{run}.csv").write_text(rows(900))
        yield 12


def invoices(folder):
    (folder / "INV-2040.xml").write_text("<invoice/>\n")  # Its .done file never comes.
    for first in itertools.count(2041, 4):
        names = [f"INV-{number}.xml" for number in range(first, first + 4)]
        for name in names:
            (folder / name).write_text("<invoice/>\n")
        yield 10
        for name in names:
            (folder / f"{name}.done").touch()
        yield 110


def bank_statements(folder):
    """Each half minute has a deadline. A file that is left out is made up for in the next."""
    numbers = itertools.count(1)
    for files in itertools.cycle([1, 0, 2, 1, 1, 0, 0, 2]):
        for number in itertools.islice(numbers, files):
            (folder / f"statement_{number:04}.mt940").write_text(rows(200))
        yield 30 - time.time() % 30 + 8


def supplier_prices(folder):
    away = folder.with_name("unmounted")
    for number in itertools.count(1):
        (folder / "prices.csv").write_text(rows(300 + number))
        (folder / f"offer_{number}.csv").write_text(rows(20))
        (folder / f"offer_{number - 1}.csv").unlink(missing_ok=True)
        yield 12
        folder.rename(away)
        yield 40
        away.rename(folder)
        yield 150


SENDERS = {
    "orders": orders,
    "store-sales": store_sales,
    "invoices": invoices,
    "bank-statements": bank_statements,
    "supplier-prices": supplier_prices,
}
