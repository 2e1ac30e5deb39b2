"""Builders of document files. Each takes the path to write, and returns it."""

import io
from email.message import EmailMessage

import openpyxl
from docx import Document
from PIL import Image, ImageDraw
from reportlab.lib.pagesizes import A4
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas


def picture(text="", size=(620, 877), colour="white"):
    image = Image.new("RGB", size, colour)
    ImageDraw.Draw(image).text((40, 40), text, "black", font_size=28)
    return image


def image_file(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def drawn_pdf(path, *pages, **options):
    """Each page is a function that draws on a reportlab canvas."""
    canvas = Canvas(str(path), A4, invariant=True, **options)
    for draw in pages:
        draw(canvas)
        canvas.showPage()
    canvas.save()
    return path


def text_page(text):
    """Lines are not wrapped, and the font has the characters of Windows-1252."""

    def draw(canvas):
        canvas.setFont("Helvetica", 10)
        for index, line in enumerate(text.splitlines()):
            canvas.drawString(50, 790 - 13 * index, line)

    return draw


def scanned_page(text, stamp=""):
    def draw(canvas):
        canvas.drawImage(ImageReader(picture(text)), 0, 0, *A4)
        canvas.drawString(50, 20, stamp)

    return draw


def pdf(path, pages, **options):
    return drawn_pdf(path, *map(text_page, pages), **options)


def scanned_pdf(path, pages, stamp=""):
    """Each page is a picture of its text. The stamp is real text."""
    return drawn_pdf(path, *(scanned_page(text, stamp) for text in pages))


def docx(path, pages):
    document = Document()
    for index, text in enumerate(pages):
        if index:
            document.add_page_break()
        for line in text.splitlines():
            document.add_paragraph(line)
    document.save(path)
    return path


def xlsx(path, rows, **more_sheets):
    book = openpyxl.Workbook()
    for sheet, content in [
        (book.active, rows),
        *((book.create_sheet(name), each) for name, each in more_sheets.items()),
    ]:
        for row in content:
            sheet.append(row)
    book.save(path)
    return path


def mail(body, subject="Invoice", attachments=(), **options):
    """A message, whose `bytes` are an EML file. Attachments are pairs of a name and bytes."""
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "billing@seller.example", "office@buyer.example", subject
    message.set_content(body, **options)
    for name, data in attachments:
        message.add_attachment(data, "application", "octet-stream", filename=name)
    return message
