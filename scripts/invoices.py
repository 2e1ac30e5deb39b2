"""Write made-up documents with known values, or score a table that `lastword extract` made of them.

FOLDER gets 40 invoices. Beside it go FOLDER.schema.json and FOLDER.truth.json, and a report of 60 pages,
FOLDER.long.pdf, with FOLDER.long.schema.json and FOLDER.long.truth.json. It needs the extra `test`.

    python scripts/invoices.py invoices
    lastword extract -m MODEL --schema invoices.schema.json -o invoices.csv invoices
    python scripts/invoices.py invoices --score invoices.csv
"""

from __future__ import annotations

import argparse
import csv
import html
import json
import random
import textwrap
from datetime import date, timedelta
from decimal import Decimal, InvalidOperation
from email.message import EmailMessage
from pathlib import Path
from typing import NamedTuple

import docx
from babel.dates import format_date
from reportlab.lib.pagesizes import A4
from reportlab.pdfgen.canvas import Canvas

Page = list[tuple[str, ...]]
"""Lines, each of one cell or several."""


class Words(NamedTuple):
    invoice: str
    credit: str
    number: str
    issued: str
    due: str
    seller: str
    buyer: str
    order: str
    subtotal: str
    tax: str
    total: str
    terms: str


WORDS = {
    "en": Words("Invoice", "Credit note", "No.", "Date of issue", "Due date", "From", "Bill to", "Your order",
                "Subtotal", "Tax", "Total", "Thank you for your business."),
    "de": Words("Rechnung", "Gutschrift", "Nr.", "Ausstellungsdatum", "Fällig am", "Lieferant", "Kunde", "Bestellung",
                "Netto", "MwSt.", "Gesamtbetrag", "Vielen Dank für Ihren Auftrag."),
    "fr": Words("Facture", "Avoir", "n°", "Date d'émission", "Échéance", "Vendeur", "Client", "Commande",
                "Total HT", "TVA", "Total TTC", "Merci de votre confiance."),
}  # fmt: skip
ITEMS = {
    "en": ["Steel brackets", "Pallet wrap", "Site survey", "Printer paper", "Cable drums", "Safety gloves"],
    "de": ["Stahlwinkel", "Wartung", "Druckerpapier", "Kabeltrommeln", "Montage", "Schutzbrillen"],
    "fr": ["Équerres en acier", "Entretien", "Papier", "Câbles", "Livraison", "Gants de travail"],
}
NAMES = {
    "en": (["Larkfield", "Copperbeech", "Northmere", "Quillstone", "Harrowgate"], ["Tools", "Supplies", "Freight"]),
    "de": (["Grünwinkel", "Falkenau", "Möwenstein", "Erlenbrück", "Talwerk"], ["Technik", "Bürobedarf", "Handel"]),
    "fr": (["Valdorée", "Clairmont", "Rivebelle", "Chênevert", "Montlierre"], ["Outillage", "Équipements", "Négoce"]),
}


class Country(NamedTuple):
    locale: str
    company: str
    amount: str
    group: str
    point: str
    tax: int
    dates: tuple[str, ...]

    def spell(self, amount: Decimal) -> str:
        digits = f"{abs(amount):,.2f}".translate({ord(","): self.group, ord("."): self.point})
        return ("-" if amount < 0 else "") + self.amount.format(digits)


COUNTRIES = [
    Country("en_US", "Inc.", "${}", ",", ".", 6, ("MMMM d, y", "MMM d, y", "MM/dd/y")),
    Country("de_DE", "GmbH", "{} €", ".", ",", 19, ("d. MMMM y", "dd.MM.y")),
    Country("fr_FR", "SARL", "{} €", "\xa0", ",", 20, ("d MMMM y", "dd/MM/y")),
    Country("en_GB", "Ltd", "£{}", ",", ".", 20, ("d MMMM y", "d MMM y", "y-MM-dd")),
    Country("de_CH", "AG", "CHF {}", "'", ".", 8, ("d. MMMM y", "dd.MM.y", "y-MM-dd")),
    Country("fr_BE", "SRL", "{}", " ", ",", 21, ("d MMMM y", "y-MM-dd")),
    Country("en_IE", "Limited", "EUR {}", "", ".", 23, ("d MMMM y", "dd/MM/y")),
]
FORMATS = [("pdf", 1), ("pdf", 2), ("docx", 1), ("html", 1), ("eml", 1), ("pdf", 3), ("txt", 1), ("md", 1), ("docx", 2),
           ("pdf", 1)]  # fmt: skip


def invoice(rng: random.Random, index: int, length: int) -> tuple[list[Page], dict]:
    country, is_credit, layout = COUNTRIES[index % len(COUNTRIES)], index % 9 == 4, rng.randrange(3)
    words, (places, trades) = WORDS[language := country.locale[:2]], NAMES[language]
    seller, buyer = (f"{place} {rng.choice(trades)} {country.company}" for place in rng.sample(places, 2))
    number = rng.choice(["INV-{}", "2025/{}", "R{}", "A-{}-25"]).format(rng.randrange(1000, 9999))
    issued = date(2025, rng.randint(1, 12), rng.randint(13, 28))  # No such day can be taken for a month.
    pattern = rng.choice(country.dates)
    dates = [
        (label, format_date(day, pattern, locale=country.locale))
        for label, day in ((words.issued, issued), (words.due, issued + timedelta(30)))
    ]
    items, subtotal = [], Decimal(0)
    for name in rng.sample(ITEMS[language], max(length, 2)):
        amount = Decimal(rng.randrange(4_000, 400_000)).scaleb(-2) * (-1 if is_credit else 1)
        items.append((name, str(rng.randint(1, 9)), country.spell(amount)))
        subtotal += amount
    tax = round(subtotal * country.tax / 100, 2)
    sums = [(words.subtotal, subtotal), (f"{words.tax} {country.tax}%", tax), (words.total, subtotal + tax)]
    title = f"{words.credit if is_credit else words.invoice} {words.number} {number}"
    order = (words.order, f"PO-{rng.randrange(100, 999)}")
    head = [
        [(seller,), (title,), *dates, (words.buyer, buyer), order],
        [(title,), (words.buyer, buyer), (words.seller, seller), order, *reversed(dates)],
        [
            (f"{words.seller}: {seller}", title),
            (f"{words.buyer}: {buyer}", ": ".join(order)),
            (*map(": ".join, dates),),
        ],
    ][layout]
    foot = [*((label, country.spell(amount)) for label, amount in sums), (words.terms,)]
    pages = [[head + items + foot], [head + items, foot], [head + items[:1], items[1:], foot]][length - 1]
    values = {"invoice_number": number, "seller": seller, "issue_date": str(issued), "total": float(subtotal + tax)}
    return pages, {key: {"value": value, "page": length if key == "total" else 1} for key, value in values.items()}


def write_pdf(path: Path, pages: list[Page]) -> None:
    """Column by column, as many report generators draw."""
    canvas = Canvas(str(path), A4, invariant=True)
    for page in pages:
        canvas.setFont("Helvetica", 11)
        for column in range(3):
            for row, cells in enumerate(page):
                if column == len(cells) - 1 > 0:
                    canvas.drawRightString(540, 780 - 18 * row, cells[column])
                elif column < len(cells):
                    canvas.drawString(55 + 280 * column, 780 - 18 * row, cells[column])
        canvas.showPage()
    canvas.save()


def write_docx(path: Path, pages: list[Page]) -> None:
    document = docx.Document()
    for index, page in enumerate(pages):
        if index:
            document.add_page_break()
        for cells in page:
            if len(cells) == 1:
                document.add_paragraph(cells[0])
                continue
            for cell, text in zip(document.add_table(1, len(cells)).rows[0].cells, cells, strict=True):
                cell.text = text
    document.save(str(path))


def as_html(page: Page) -> str:
    rows = ("".join(f"<td>{html.escape(cell)}</td>" for cell in cells) for cells in page)
    return (
        '<!DOCTYPE html>\n<meta charset="utf-8">\n<table>\n' + "".join(f"<tr>{row}</tr>\n" for row in rows) + "</table>"
    )


def as_text(page: Page) -> str:
    return "".join("   ".join(cell.ljust(18) for cell in cells).rstrip() + "\n" for cells in page)


def as_markdown(page: Page) -> str:
    return "".join(f"\n{cells[0]}\n\n" if len(cells) == 1 else f"- {' | '.join(cells)}\n" for cells in page)


def as_mail(page: Page, is_html: bool) -> bytes:
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "billing@seller.example", "office@buyer.example", "Your order"
    message.set_content(as_html(page) if is_html else as_text(page), "html" if is_html else "plain", cte="base64")
    return bytes(message)


def write_invoices(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng, truth = random.Random(1), {}
    for index in range(40):
        ending, length = FORMATS[index % len(FORMATS)]
        path = folder / f"{index + 1:02}.{ending}"
        pages, truth[path.name] = invoice(rng, index, length)
        if ending in ("pdf", "docx"):
            (write_pdf if ending == "pdf" else write_docx)(path, pages)
        elif ending == "eml":
            path.write_bytes(as_mail(pages[0], is_html=index >= 20))
        else:
            path.write_text({"html": as_html, "txt": as_text, "md": as_markdown}[ending](pages[0]), encoding="utf-8")
    properties = {
        "invoice_number": {"type": "string"},
        "seller": {"type": "string", "description": "The name of the company that issued it"},
        "issue_date": {"type": "string", "format": "date"},
        "total": {"type": "number", "description": "With tax"},
    }
    write_answers(folder, properties, truth)


WHO = ["The survey team", "A visiting engineer", "The harbour office", "The night shift", "An outside reviewer",
       "The planning group", "The workshop", "A local contractor", "The safety committee"]  # fmt: skip
DID = ["inspected", "measured", "photographed", "cleaned", "discussed", "repainted", "mapped", "tested", "fenced off"]
WHAT = ["the eastern breakwater", "the old customs shed", "the fuel jetty", "the drainage channels", "the slipway",
        "the signal mast", "the passenger ramp", "the storage yard", "the tide gauges", "the lock gates"]  # fmt: skip
WHEN = ["after the autumn storms", "during a spell of calm weather", "before the ferries resumed", "at low water",
        "while traffic was light", "at the request of the pilots", "as part of the usual round"]  # fmt: skip
THEN = ["and found little to add", "and asked for a second visit", "and filed a short note", "but reached no verdict",
        "and saw some wear", "although access was difficult", "and recommended no change"]  # fmt: skip
FACTS = [
    ("project_code", 1, {"type": "string"}, "HBR-4471", "The project code for this report is HBR-4471."),
    ("dredging_cost", 30, {"type": "number"}, 482350.75, "The dredging cost came to $482,350.75 in all."),
    ("reopening_date", 60, {"type": "string", "format": "date"}, "2026-04-17", "The reopening date is 17 April 2026."),
]


def write_long(stem: Path) -> None:
    rng, pages = random.Random(2), []
    for number in range(1, 61):
        sentences = [" ".join(map(rng.choice, (WHO, DID, WHAT, WHEN, THEN))) + "." for _ in range(7)]
        sentences[3:3] = [sentence for _, page, _, _, sentence in FACTS if page == number]
        pages.append([(line,) for line in textwrap.wrap(" ".join(sentences), 90, break_on_hyphens=False)])
    write_pdf(path := Path(f"{stem}.pdf"), pages)
    truth = {path.name: {key: {"value": value, "page": page} for key, page, _, value, _ in FACTS}}
    write_answers(stem, {key: schema for key, _, schema, _, _ in FACTS}, truth)


def write_answers(stem: Path, properties: dict, truth: dict) -> None:
    quoted = {key: schema | {"x-quote": True} for key, schema in properties.items()}
    schema = {"type": "object", "properties": quoted, "required": list(quoted), "additionalProperties": False}
    for name, content in (("schema", schema), ("truth", truth)):
        Path(f"{stem}.{name}.json").write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")


def is_same(cell: str, value: str | float) -> bool:
    try:
        return cell == value if isinstance(value, str) else Decimal(cell) == Decimal(str(value))
    except InvalidOperation:
        return False


def score(folder: Path, table: Path) -> None:
    """A document with no row counts as wrong."""
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = {Path(row["source"]).name: row for row in csv.DictReader(file)}
    stem = f"{folder}.long" if f"{folder.name}.long.pdf" in rows else folder
    marks = []
    for name, fields in json.loads(Path(f"{stem}.truth.json").read_text(encoding="utf-8")).items():
        row = rows.get(name, {"error": "no row"})
        for key, truth in fields.items():
            cell, page = row.get(key, ""), row.get(f"{key}.page", "")
            marks.append(is_same(cell, truth["value"]) and page == str(truth["page"]))
            if not marks[-1]:
                notes = "".join(f"; {column}: {row[column]}" for column in ("review", "error") if row.get(column))
                print(f"{name} {key}: {cell!r} on page {page or '?'}, not {truth['value']!r} on {truth['page']}{notes}")
    print(f"{sum(marks)} of {len(marks)} values are right with their pages ({sum(marks) / len(marks):.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--score", type=Path, metavar="TABLE.csv", help="of the invoices, or of the report")
    args = parser.parse_args()
    folder = args.folder.resolve()
    if args.score:
        score(folder, args.score)
    else:
        write_invoices(folder)
        write_long(Path(f"{folder}.long"))


if __name__ == "__main__":
    main()
