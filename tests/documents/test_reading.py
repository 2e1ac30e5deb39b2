import csv
import io
import json
import os
import subprocess
import sys
import tracemalloc
import unicodedata
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from email.message import EmailMessage
from pathlib import Path

import pillow_heif
import pytest
from docx import Document
from docx.enum.section import WD_SECTION_START
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image
from reportlab.lib.pdfencrypt import StandardEncryption
from support.documents import (
    docx,
    drawn_pdf,
    image_file,
    mail,
    pdf,
    picture,
    scanned_page,
    scanned_pdf,
    text_page,
    xlsx,
)

from lastword.core.errors import SetupError
from lastword.documents import limits
from lastword.documents.document import DocumentError
from lastword.documents.finding import check_inputs, find_documents
from scripts import invoices

pytestmark = pytest.mark.filterwarnings("error")
CLEAN = "Müller & Söhne: office café\nTotal: 1 234,56 €"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(name, data):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else bytes(data))
    return path


def pages(path):
    (document,) = find_documents([Path(path)])
    return document.read()


def texts(path):
    """None stands for an image."""
    return {page.number: None if page.image else page.text for page in pages(path)}


def shown(page):
    return Image.open(io.BytesIO(page.image()))


def outcomes(path, column=None, skip=()):
    found = {}
    for document in find_documents([Path(path)], column, skip):
        try:
            found[document.source] = document.read()[0].text
        except DocumentError as error:
            found[document.source] = f"error: {error}"
    return found


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", " \t\n", "\u2028")),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("1 234,56 ", "1\u202f234,56\xa0"),
        CLEAN.replace("office", "o\ufb03\xadc\u200be\x07"),
        f"\x1b[32m{CLEAN}\0\x1b[0m",
        f"\n\n{CLEAN}\n\n\f\x1a",
    ],
)
def test_text_is_the_same_however_it_was_saved(data):
    assert texts(written("a.TXT", data)) == {1: CLEAN}


@pytest.mark.parametrize("text", ["é", "Ã la ±±± ░▒▓ ¿¿", "می\u200cخواهم", "👩\u200d🔬 x² ½", "請求書", "  - a\n\t- b"])
def test_utf8_is_kept_as_it_is(text):
    assert texts(written("a.md", text)) == {1: text}


@pytest.mark.parametrize(
    "build", [pdf, docx, lambda path, content: written(path.with_suffix(".txt"), "\f".join(content))]
)
def test_a_blank_page_keeps_its_number(build):
    path = build(Path("a.docx" if build is docx else "a.pdf"), [CLEAN, "", "Three"])
    assert texts(path) == {1: CLEAN, 3: "Three"}


@pytest.mark.parametrize("turn", [0, 90, -3])
def test_a_pdf_table_that_is_drawn_by_columns_is_read_by_rows(turn):
    def draw(canvas):
        canvas.translate(500 if turn == 90 else 0, 0)
        canvas.rotate(turn)
        for x, column in [(300, ["100,00", "219,00"]), (50, ["Bolts", "Nuts"]), (275, ["2", "3"])]:
            for row, cell in enumerate(column):
                canvas.drawString(x, 400 - 15 * row, cell)
        canvas.rotate(45)
        canvas.drawString(400, 150, "COPY")

    assert texts(drawn_pdf("a.pdf", draw)) == {1: "Bolts | 2 | 100,00\nNuts | 3 | 219,00\n\nCOPY"}


def test_a_column_of_single_digits_is_not_one_number():
    rows = [("Cable drums", "1", "2.253,10"), ("Service", "4", "2.806,29")]
    invoices.write_pdf(Path("a.pdf"), [rows])
    assert texts("a.pdf") == {1: "\n".join(map(" | ".join, rows))}


@pytest.mark.parametrize("drop", [0, 8])
def test_columns_of_prose_are_read_one_after_the_other(drop):
    lines = [f"This is line {number} of a long article" for number in range(12)]

    def draw(canvas):
        for index, line in enumerate(lines):
            canvas.drawString(50 + 250 * (index // 6), 700 - 16 * (index % 6) - drop * (index // 6), line)

    assert [line for line in texts(drawn_pdf("a.pdf", draw))[1].splitlines() if line] == lines


def test_a_filled_field_stands_beside_its_label():
    def draw(canvas):
        for y, label in [(700, "Seller"), (680, "Paid"), (660, "Late"), (640, "Currency"), (620, "Note")]:
            canvas.drawString(50, y, label)
        form, place = canvas.acroForm, {"x": 200, "height": 16}
        form.textfield(name="seller", value="Talwerk AG", y=696, **place)
        form.checkbox(name="paid", checked=True, x=200, y=676, size=16)
        form.checkbox(name="late", x=200, y=656, size=16)
        form.choice(name="currency", value="2", options=[("Euro", "1"), ("Franc", "2")], y=636, **place)
        canvas.freeTextAnnotation("Typed on", "/Helv 12 Tf", Rect=(200, 616, 300, 632))

    expected = "Seller | Talwerk AG\nPaid | [x]\nLate | [ ]\nCurrency | Franc\nNote | Typed on"
    assert texts(drawn_pdf("a.pdf", draw)) == {1: expected}


def test_only_the_pages_that_must_be_looked_at_are_images():
    letter = "\n".join(["A letter on paper with a printed background."] * 4)

    def with_background(canvas):
        scanned_page("")(canvas)
        text_page(letter)(canvas)

    def with_ocr(canvas):
        scanned_page("The end")(canvas)
        canvas.drawString(50, 700, "The end", mode=3)

    def grouped(canvas):
        canvas.beginForm("scan")
        canvas.scale(0.1, 0.1)
        scanned_page("Scan")(canvas)
        canvas.endForm()
        canvas.drawString(50, 20, "Received")
        canvas.scale(10, 10)
        canvas.doForm("scan")

    def white(canvas):
        canvas.setFillGray(1)
        canvas.rect(0, 0, 600, 900, stroke=0, fill=1)

    scans = [scanned_page("Scan"), scanned_page("Scan", "Received 3 May"), grouped, lambda c: c.circle(99, 99, 50)]
    path = drawn_pdf("a.pdf", *scans, white, with_background, with_ocr)
    assert texts(path) == {1: None, 2: None, 3: None, 4: None, 6: letter, 7: "The end"}


def test_scans_are_rendered_on_any_thread_at_a_bounded_size():
    def poster(canvas):
        canvas.setPageSize((14000, 7000))
        scanned_page("Poster")(canvas)

    found = pages(scanned_pdf("a.pdf", ["One", "Two"])) * 2 + pages(drawn_pdf("b.pdf", poster))
    with ThreadPoolExecutor(4) as pool:
        one, two, again, _, large = pool.map(shown, found)
    assert one.size == (1241, 1754)
    assert one.tobytes() == again.tobytes() != two.tobytes()
    assert 2000 < large.width <= 2500


def test_a_pdf_that_only_forbids_copying_opens():
    assert texts(pdf("a.pdf", [CLEAN], encrypt=StandardEncryption("", "owner", canCopy=0))) == {1: CLEAN}


def run(text):
    return f"<w:r><w:t>{text}</w:t></w:r>"


def paragraph(*content):
    return f"<w:p>{''.join(each if each.startswith('<') else run(each) for each in content)}</w:p>"


def table(*rows):
    cells = ("".join(f"<w:tc>{cell}</w:tc>" for cell in row) for row in rows)
    return "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in cells) + "</w:tbl>"


def word_file(*blocks, document=None):
    document = document or Document()
    compatibility = 'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
    for block in parse_xml(f"<w:body {nsdecls('w')} {compatibility}>{''.join(blocks)}</w:body>"):
        document.element.body.sectPr.addprevious(block)
    document.save("a.docx")
    return "a.docx"


p = paragraph
BREAK, RENDERED = '<w:r><w:br w:type="page"/></w:r>', "<w:r><w:lastRenderedPageBreak/></w:r>"
BOX = f"<w:txbxContent>{p('Box')}</w:txbxContent>"
BOXES = f"<mc:AlternateContent><mc:Choice>{BOX}</mc:Choice><mc:Fallback>{BOX}</mc:Fallback></mc:AlternateContent>"
CONTROL = "<w:sdt><w:sdtPr>{}</w:sdtPr><w:sdtContent>{}</w:sdtContent></w:sdt>"


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [
        ([p("A"), table([p("B"), p(), p("1") + p("2")]), p("C")], ["A\nB |  | 1 2\nC"]),
        ([table([table([p("A"), p("1")], [p("B"), p("2")])])], ["A | 1\nB | 2"]),
        ([p("A", f"<w:ins>{run('B')}</w:ins>", f"<w:del>{run('C')}</w:del>")], ["AB"]),
        ([p("A", "<w:r><w:rPr><w:vanish/></w:rPr><w:t>B</w:t></w:r>")], ["A"]),
        ([CONTROL.format("", p("A")), CONTROL.format("<w:showingPlcHdr/>", p("Click here"))], ["A"]),
        ([p("A", f"<w:r>{BOXES}</w:r>")], ["A\nBox"]),
        ([p("A", RENDERED, "B")], ["A", "B"]),
        ([p("A", BREAK), p(RENDERED, "B")], ["A", "B"]),
        ([p("A"), p("<w:pPr><w:pageBreakBefore/></w:pPr>", RENDERED, "B")], ["A", "B"]),
        ([table([p("A"), p("1")], [p(RENDERED, "B"), p(RENDERED, "2")])], ["A | 1", "B | 2"]),
    ],
)
def test_docx(blocks, expected):
    assert texts(word_file(*blocks)) == dict(enumerate(expected, 1))


def test_docx_headers_footers_notes_and_sections():
    document = Document()
    section = document.sections[0]
    section.header.add_paragraph("Head"), section.footer.add_paragraph("Foot")
    section.first_page_header.add_paragraph("Switched off")
    for text, start in [("A", WD_SECTION_START.CONTINUOUS), ("B", WD_SECTION_START.NEW_PAGE)]:
        document.add_paragraph(text)
        document.add_section(start)
    notes = f'<w:footnotes {nsdecls("w")}><w:footnote w:id="2">{p("Net")}</w:footnote></w:footnotes>'
    part = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, notes.encode(), document.part.package)
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    path = word_file(p("C", '<w:r><w:footnoteReference w:id="2"/></w:r>'), document=document)
    assert texts(path) == {1: "Head\nA\n\nB\n\nFoot", 2: "C [Net]"}


def test_a_docx_with_only_a_picture_is_that_picture():
    document = Document()
    document.add_picture(io.BytesIO(data := image_file(picture("Scan"))))
    assert [page.image() for page in pages(word_file(document=document))] == [data]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("<p>café</p><script>a()</script><style>p{}</style><!-- b --><template>c</template>", "café"),
        ("<p>A</p><p hidden>B</p><p style='display: none'>C</p>", "A"),
        ('<meta charset="windows-1251"><p>Счёт'.encode("cp1251"), "Счёт"),
        ('<meta charset="iso-8859-1"><p>5 € café'.encode("cp1252"), "5 € café"),
        ('<meta charset="iso-8859-1"><p>5 € café', "5 € café"),
        ('<meta charset="nonsense"><p>café'.encode("cp1252"), "café"),
        ('<?xml version="1.0" encoding="utf-8"?><html><body>café</body></html>'.encode("utf-16"), "café"),
        ("<table><tr><td>Bolts<td>2<td>1&nbsp;234<tr><td>Sum<td><td>5</table>", "Bolts | 2 | 1 234\nSum | | 5"),
        ("<span>1</span><span>,234</span> <input value=7>", "1,234 7"),
        ("<html><body>A</body></html><p style='margin-top:99999999999em'>B", "A\n\nB"),
        ("<font>" * 300 + "Deep", "Deep"),
    ],
)
def test_html(data, expected):
    assert texts(written("a.htm", data)) == {1: expected}


HEADERS = "From: billing@seller.example\nTo: office@buyer.example\nSubject: Invoice\n\n"


@pytest.mark.parametrize(
    ("text", "charset", "transfer"),
    [(CLEAN, "utf-8", "base64"), (CLEAN, "iso-8859-15", "quoted-printable"), ("請求書", "iso-2022-jp", "7bit")],
)
def test_a_mail_is_decoded(text, charset, transfer):
    message = mail(text, "Für Sie", charset=charset, cte=transfer)
    assert texts(written("a.eml", message)) == {1: HEADERS.replace("Invoice", "Für Sie") + text}


def test_a_mail_has_its_best_body_and_no_attachment_is_lost():
    message = mail("See the HTML version")
    message.add_alternative("<p>Total: <b>5</b><img src='cid:logo'>", "html")
    message.get_body().add_related(image_file(picture()), "image", "png", cid="<logo>", filename="logo.png")
    message.add_attachment(pdf(Path("a.pdf"), ["One", "Two"]).read_bytes(), "application", "pdf")
    message.add_attachment(b"PK", "application", "zip", filename="b.zip")
    message.add_attachment(mail("Inner", attachments=[("c.png", image_file(picture()))]))
    message.add_attachment("More body", disposition="inline")
    first, *attached = texts(written("a.eml", message)).items()
    assert attached == [(2, "One"), (3, "Two"), (4, HEADERS + "Inner\n\nAttachment: c.png"), (5, None)]
    assert first[1].startswith(HEADERS + "Total: 5\n\nMore body")
    assert all(f"Attachment not read: {name} (" in first[1] for name in ("logo.png", "b.zip"))


def test_mails_nest_to_a_limit():
    message = mail("Innermost")
    for _ in range(limits.MOST_MAIL_DEPTH):
        message, inner = mail("Forwarded"), message
        message.add_attachment(inner)
    assert "not read: unnamed.eml (mails may be nested at most 10 deep)" in texts(written("a.eml", message))[10]


@pytest.mark.parametrize("ending", ["JPG", "png", "webp", "gif", "heic", "avif", "bmp", "tif"])
def test_an_image_is_passed_on_as_it_is(ending):
    pillow_heif.register_heif_opener()
    picture(size=(64, 64)).save(path := Path(f"a.{ending}"))
    assert [page.image() for page in pages(path)] == [path.read_bytes()]


@pytest.mark.parametrize("options", [{"compression": "tiff_lzw"}, {"big_tiff": True}])
def test_each_frame_of_a_tiff_is_a_page(options):
    picture(colour="red").save("a.tiff", save_all=True, append_images=[picture(colour="blue")], **options)
    assert [shown(page).getpixel((0, 0)) for page in pages("a.tiff")] == [(255, 0, 0), (0, 0, 255)]


def halved(path):
    return written(path, Path(path).read_bytes()[: Path(path).stat().st_size // 2])


def sparse(name, size):
    os.truncate(path := written(name, b""), size)
    return path


def overstated(name):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("a", "a")
        archive.infolist()[0].file_size = limits.MOST_BYTES + 1
    return name


def encrypted_mail():
    message = EmailMessage()
    message.set_content(b"0", "application", "pkcs7-mime", params={"smime-type": "enveloped-data"})
    return message


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        *((lambda e=ending: written(f"a.{e}", b""), "is empty") for ending in ("pdf", "docx", "eml", "txt", "png")),
        *((lambda e=ending: written(f"a.{e}", "Words"), "is damaged") for ending in ("pdf", "docx", "eml", "png")),
        (lambda: written("a.txt", " \n\f\n"), "has no text"),
        (lambda: written("a.html", "<!-- a -->"), "has no text"),
        (lambda: pdf("a.pdf", [""]), "has no text"),
        (lambda: docx("a.docx", [""]), "has no text"),
        (lambda: halved(pdf("a.pdf", ["One"])), "is damaged"),
        (lambda: halved(docx("a.docx", ["One"])), "is damaged"),
        (lambda: pdf("a.pdf", ["One"], encrypt="secret"), "is encrypted"),
        (lambda: written("a.docx", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"), "is encrypted"),
        (lambda: written("a.eml", encrypted_mail()), "is encrypted"),
        (lambda: written("a.txt", image_file(picture())), "is not text"),
        (lambda: written("a.txt", "Words".encode("utf-16-le")), "is not text"),
        (lambda: written("a.doc", "Words"), "its ending is not that of a PDF"),
        (lambda: written("a.csv", "text\nWords"), "with --column"),
        (lambda: xlsx("a.xlsx", [["text"]]), "with --column"),
        (lambda: sparse("a.pdf", limits.MOST_BYTES + 1), "at most 512 MiB"),
        (lambda: sparse("a.txt", limits.MOST_TEXT_BYTES + 1), "at most 64 MiB"),
        (lambda: overstated("a.docx"), "unpack to at most 512 MiB"),
        (lambda: written("a.txt", "a\f" * 10_001), "at most 10,000 pages"),
        (lambda: written("a.txt", "a" * 20_000_001), "at most 20,000,000 characters"),
        (lambda: written("a.html", "<div>" * 5000 + "a"), "too deeply nested"),
        (lambda: written("a.png", image_file(Image.new("1", (10_000, 10_000)))), "80,000,000 pixels"),
        (lambda: os.mkfifo("a.txt") or "a.txt", "not a regular file"),
        (lambda: Path("a.txt").symlink_to("gone") or "a.txt", "cannot be opened: No such file"),
    ],
)
def test_a_bad_file_is_one_error_with_its_cause(build, cause, capfd):
    check_inputs([path := Path(build())])
    with pytest.raises(DocumentError, match=f"^[^\n]*{cause}[^\n]*$"):
        pages(path)
    assert capfd.readouterr() == ("", "")


def test_folders_are_walked_in_natural_order_without_clutter():
    wanted = ["in/2.txt", "in/10.txt", "in/a/1.md", "in/B.odt"]
    clutter = [".git/a.txt", "~$a.docx", "Thumbs.db", "Desktop.ini", "__MACOSX/a.txt", "out.csv"]
    for name in [*wanted, *(f"in/{name}" for name in clutter), ".z.txt"]:
        written(name, name)
    Path("in/a/loop").symlink_to("..")
    found = find_documents([Path(".z.txt"), Path("in")], skip=[Path("in/out.csv").absolute()])
    assert [document.source for document in found] == [".z.txt", *wanted]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_gives_a_source_that_can_be_written():
    written(os.fsdecode(b"caf\xe9.txt"), "A")
    assert outcomes(".") == {"caf\\xe9.txt": "A"}


def test_a_digest_follows_the_content_alone():
    files = [written("a.txt", "A"), written("b.txt", "A"), written("c.txt", "B")]
    a, b, c, *rows = (d.digest for d in find_documents([*files, written("d.csv", "id,text\n1,A\n2,A\n3,B")], "text"))
    assert a == b != c
    assert rows[0] == rows[1] != rows[2]


TABLE = 'id,text\n1,"Café, ""bar""\nand; more"\n,\n3,5 €\n4,\n'
ROWS = {2: 'Café, "bar"\nand; more', 4: "5 €", 5: "error: the cell is empty"}


def delimited(delimiter):
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(csv.reader(io.StringIO(TABLE)))
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "shift"),
    [
        *((TABLE.encode(name), 0) for name in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *((delimited(each), 0) for each in ";\t|"),
        (("sep=:\r\n" + delimited(":")).encode("utf-8-sig"), 0),
        (TABLE.replace("\n", "\r"), 0),
        (TABLE.replace("id,text", "ID, Text "), 0),
        ("Text\nExported today\n\n" + TABLE, 3),
        ("Details,\n" + TABLE, 1),
        ("Exported,today\n\n" + TABLE, 2),
    ],
)
def test_each_row_is_a_document_however_the_table_was_saved(data, shift):
    assert outcomes(written("a.CSV", data), "text") == {f"a.CSV:{row + shift}": text for row, text in ROWS.items()}


def test_a_lone_column_needs_no_quotation_marks():
    assert outcomes(written("a.csv", 'text\nA, b; c\n"D\ne"'), "text") == {"a.csv:2": "A, b; c", "a.csv:3": "D\ne"}


def test_a_broken_row_is_an_error_and_the_rest_go_on():
    cut, quoted, good, unclosed = outcomes(
        written("a.csv", 'id,text\n1,A, b\n2,"A" b\n3,C\n4,"D\n5,E'), "text"
    ).values()
    assert cut.startswith("error: the row has more cells than the header")
    assert quoted.startswith("error: line 3 of the file")
    assert good == "C"
    assert unclosed.startswith("error: lines 5 to 6 of the file")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_a_long_table_takes_little_memory_and_may_hold_its_first_accent_late(encoding):
    rows = [f"{number},{'word ' * 200}" for number in range(3000)] + ["0," + "é€" * 40_000]
    path = written("a.csv", "\n".join(["id,text", *rows]).encode(encoding))
    next(find_documents([path], "text"))  # Codecs are imported.
    tracemalloc.start()
    try:
        for document in find_documents([path], "text"):
            last = document
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (last.source, last.read()[0].text) == ("a.csv:3002", "é€" * 40_000)
    assert peak < 2 << 20


def test_rows_of_a_workbook():
    rows = [["Title"], [], ["id", "text"], [1, "A_x000D_\nb"], [], [2, 0.1 + 0.2], [3, datetime(2025, 3, 4)], [4]]
    found = outcomes(xlsx("a.xlsx", rows, Notes=[["other"], ["C"]]), "text")
    assert found == {"a.xlsx:4": "A\nb", "a.xlsx:6": "0.3", "a.xlsx:7": "2025-03-04", "a.xlsx:8": ROWS[5]}
    found = outcomes(xlsx("b.xlsx", [["text"], ["A"]], May=[["id", "text"], [1, "B"]]), "text")
    assert found == {"b.xlsx:Sheet:2": "A", "b.xlsx:May:2": "B"}


@pytest.mark.parametrize(
    ("name", "data", "cause"), [("a.csv", "", "empty"), ("a.csv", "id,text\n", "empty"), ("a.xlsx", "A", "damaged")]
)
def test_a_bad_table_is_one_error_and_stops_nothing(name, data, cause):
    check_inputs([path := written(name, data)], "text")
    assert cause in outcomes(path, "text")[name]


@pytest.mark.parametrize(
    ("build", "column", "cause"),
    [
        (lambda: "gone.pdf", None, "gone.pdf: there is no such file"),
        (lambda: written("in/.hidden", "A").parent, None, "there are no documents in in"),
        (lambda: written("a.csv", "id;kind\n1;text\n2;a, b, c"), "text", "no column 'text'; it has 'id', 'kind'$"),
        (lambda: written("a.csv", "body\na, b\nc\nd"), "text", "it has 'body'$"),
        (lambda: xlsx("a.xlsx", [["Title"], ["id", "body"], [1, "A"]]), "text", "a.xlsx: .* it has 'id', 'body'$"),
        (lambda: written("a.csv", "text,text\nA,B"), "text", "2 columns named 'text'"),
        (lambda: written("a.txt", "A"), "text", "--column is for CSV"),
    ],
)
def test_a_mistake_in_the_command_is_found_first(build, column, cause):
    with pytest.raises(SetupError, match=cause):
        check_inputs([Path(build())], column)


WITHOUT_EXTRA = """
import sys
from pathlib import Path
sys.modules.update(dict.fromkeys(["pypdfium2", "docx", "inscriptis", "lxml", "openpyxl"]))
from lastword.documents.finding import check_inputs, find_documents
check_inputs([Path("plain")], "text")
print([len(document.read()) for document in find_documents([Path("plain")], "text")])
check_inputs([Path("a.pdf")])
"""


def test_plain_files_need_no_extra_and_the_others_say_how_to_get_it():
    written("plain/a.md", "A"), written("plain/b.csv", "text\nB"), written("plain/c.png", image_file(picture()))
    pdf("a.pdf", ["A"])
    result = subprocess.run([sys.executable, "-c", WITHOUT_EXTRA], capture_output=True, text=True)
    assert result.stdout == "[1, 1, 1]\n"
    assert "SetupError: a.pdf: PDF files need the extra `documents`" in result.stderr
    assert "sh scripts/install.sh documents" in result.stderr


def test_the_made_up_invoices_are_read_and_scored(capsys):
    invoices.write_invoices(folder := Path("bills"))
    truth = json.loads(Path("bills.truth.json").read_text(encoding="utf-8"))
    rows = []
    for name, fields in truth.items():
        found = texts(folder / name)
        assert all(fields[key]["value"] in found[1] for key in ("invoice_number", "seller"))
        assert f"{abs(fields['total']['value']):.2f}".replace(".", "") in "".join(
            filter(str.isdigit, found[fields["total"]["page"]])
        )
        rows.append({"source": folder / name} | {key: each["value"] for key, each in fields.items()})
        rows[-1] |= {f"{key}.page": each["page"] for key, each in fields.items()}
    rows[0]["total"], rows[1]["total.page"] = 1, 1
    with Path("bills.csv").open("w", encoding="utf-8", newline="") as file:
        (writer := csv.DictWriter(file, list(rows[0]))).writeheader()
        writer.writerows(rows[:-1])
    invoices.score(folder, Path("bills.csv"))
    assert capsys.readouterr().out.splitlines()[-1].startswith("154 of 160 values")
