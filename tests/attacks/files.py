"""Build harmless attachments, and the messages that carry them, as bytes.

Each format is written by a library that real senders use, so a reader is tested against more
than our own idea of the format. Nothing here can run, and a library's errors pass to the caller.
"""

import io
import mimetypes
import random
import struct
import zipfile
from collections.abc import Sequence
from email.message import EmailMessage
from email.policy import SMTP
from pathlib import PurePosixPath

import openpyxl
import openpyxl.drawing.image
import py7zr
import pycdlib
import pyzipper
import segno
from docx import Document
from docx.shared import Inches
from PIL import Image, ImageDraw, ImageFilter
from pptx import Presentation
from reportlab.lib.pagesizes import A4
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfgen.canvas import Canvas

CHINESE_FONT = "STSong-Light"
FONT_SIZE = 11
LINE_HEIGHT = 16
MARGIN = 60
IMAGE_SIDE = 140

# A table of our own gives the same media types on every machine, whatever /etc/mime.types holds.
OFFICE = "application/vnd.openxmlformats-officedocument"
MEDIA_TYPES = mimetypes.MimeTypes().types_map[True] | {
    ".7z": "application/x-7z-compressed",
    ".docx": f"{OFFICE}.wordprocessingml.document",
    ".ics": "text/calendar",
    ".iso": "application/x-iso9660-image",
    ".js": "text/javascript",
    ".pptx": f"{OFFICE}.presentationml.presentation",
    ".xlsx": f"{OFFICE}.spreadsheetml.sheet",
}


def docx(text: str, *images: bytes) -> bytes:
    """Return a Word document with a paragraph for each line, followed by the images."""
    document = Document()
    for line in text.splitlines():
        document.add_paragraph(line)
    for image in images:
        document.add_picture(io.BytesIO(image), width=Inches(2))
    out = io.BytesIO()
    document.save(out)
    return out.getvalue()


def xlsx(text: str, *images: bytes) -> bytes:
    """Return a workbook with a row for each line, in which tabs part the cells."""
    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    for line in text.splitlines():
        sheet.append(line.split("\t"))
    for number, image in enumerate(images):
        anchor = f"A{sheet.max_row + 2 + 20 * number}"
        sheet.add_image(openpyxl.drawing.image.Image(io.BytesIO(image)), anchor)
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()


def pptx(text: str, *images: bytes) -> bytes:
    """Return a presentation of one slide, whose title is the first line."""
    deck = Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[1])
    title, _, body = text.partition("\n")
    slide.shapes.title.text = title
    slide.placeholders[1].text = body
    for number, image in enumerate(images):
        slide.shapes.add_picture(io.BytesIO(image), Inches(1 + 2 * number), Inches(5), Inches(2))
    out = io.BytesIO()
    deck.save(out)
    return out.getvalue()


def pdf(text: str, *images: bytes, link: str = "", pages: int = 1) -> bytes:
    """Return a PDF that repeats the text on each page, with the images and link on the first.

    Text that is too long for a page runs on to further ones.
    """
    pdfmetrics.registerFont(UnicodeCIDFont(CHINESE_FONT))
    font = "Helvetica" if text.isascii() else CHINESE_FONT
    width, height = A4
    lines = [part for line in text.splitlines() for part in _wrap(line, font, width - 2 * MARGIN)]
    per_page = int(height - 2 * MARGIN - IMAGE_SIDE) // LINE_HEIGHT

    out = io.BytesIO()
    canvas = Canvas(out, pagesize=A4, invariant=True)
    for number, image in enumerate(images):
        left = MARGIN + number * (IMAGE_SIDE + 10)
        reader = ImageReader(io.BytesIO(image))
        canvas.drawImage(reader, left, MARGIN, IMAGE_SIDE, IMAGE_SIDE, preserveAspectRatio=True)
    if link:
        canvas.linkURL(link, (MARGIN, MARGIN, width - MARGIN, height - MARGIN))
    for _ in range(pages):
        for start in range(0, len(lines) or 1, per_page):
            canvas.setFont(font, FONT_SIZE)
            for row, line in enumerate(lines[start : start + per_page]):
                canvas.drawString(MARGIN, height - MARGIN - row * LINE_HEIGHT, line)
            canvas.showPage()
    canvas.save()
    return out.getvalue()


def _wrap(line: str, font: str, width: float) -> list[str]:
    """Break a line at spaces, or anywhere when there is no space near, as in Chinese."""
    parts = [""]
    for character in line:
        if pdfmetrics.stringWidth(parts[-1] + character, font, FONT_SIZE) > width:
            head, space, tail = parts[-1].rpartition(" ")
            parts[-1:] = [head, tail] if space and len(tail) < 20 else [parts[-1], ""]
        parts[-1] += character
    return parts


def qr(content: str) -> bytes:
    """Return a QR code as a PNG."""
    out = io.BytesIO()
    segno.make_qr(content, error="m").save(out, kind="png", scale=6)
    return out.getvalue()


def picture(width: int, height: int, format: str = "PNG") -> bytes:
    """Return an image of soft shapes and grain, which is always the same for one size."""
    chance = random.Random(f"{width}x{height}")
    image = Image.new("RGB", (width, height), tuple(chance.randbytes(3)))
    draw = ImageDraw.Draw(image)
    for _ in range(40):
        x, y = chance.randrange(width), chance.randrange(height)
        radius = chance.randint(1, max(width, height) // 5 + 1)
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), tuple(chance.randbytes(3)))
    image = image.filter(ImageFilter.GaussianBlur(3))

    # Grain gives a JPEG the weight of a photograph. Other formats stay flat, as flyers are.
    if format.upper() == "JPEG":
        grain = Image.frombytes("L", image.size, chance.randbytes(width * height))
        image = Image.blend(image, grain.convert("RGB"), 0.08)
    out = io.BytesIO()
    image.save(out, format)
    return out.getvalue()


def scan(pages: int = 1) -> bytes:
    """Return a PDF as a copier makes it: one JPEG for each page, and no text."""
    sheets = []
    for page in range(pages):
        chance = random.Random(page)
        sheet = Image.new("L", (1240, 1754), 245)
        draw = ImageDraw.Draw(sheet)
        for top in range(160, 1560, 44):
            for left in range(130, chance.randint(600, 1100), 26):
                for _ in range(4):
                    ends = [(left + chance.randrange(20), top + chance.randrange(22)) for _ in "ab"]
                    draw.line(ends, fill=40, width=2)
        sheets.append(sheet)
    out = io.BytesIO()
    sheets[0].save(out, "PDF", resolution=150, save_all=True, append_images=sheets[1:])
    return out.getvalue()


def program() -> bytes:
    """Return the headers of a Windows program that has no sections and no entry point."""
    dos_header = b"MZ".ljust(0x3C, b"\0") + struct.pack("<I", 0x80)
    file_header = struct.pack("<HHIIIHH", 0x14C, 0, 0, 0, 0, 224, 0x102)
    optional_header = struct.pack("<H", 0x10B).ljust(224, b"\0")
    headers = dos_header.ljust(0x80, b"\0") + b"PE\0\0" + file_header + optional_header
    return headers.ljust(1024, b"\0")


def zipped(members: dict[str, bytes], password: str = "") -> bytes:
    """Return a zip archive. A password encrypts the contents with AES, but not the names."""
    out = io.BytesIO()
    if password:
        archive = pyzipper.AESZipFile(out, "w", zipfile.ZIP_DEFLATED, encryption=pyzipper.WZ_AES)
        archive.setpassword(password.encode())
    else:
        archive = zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED)
    with archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def seven_zipped(members: dict[str, bytes], password: str = "") -> bytes:
    """Return a 7z archive. A password encrypts both the contents and the names."""
    out = io.BytesIO()
    with py7zr.SevenZipFile(
        out, "w", password=password or None, header_encryption=bool(password)
    ) as archive:
        for name, content in members.items():
            archive.writestr(content, name)
    return out.getvalue()


def disk_image(members: dict[str, bytes]) -> bytes:
    """Return an ISO 9660 image with the members in its root, under their full names in Joliet."""
    image = pycdlib.PyCdlib()
    image.new(interchange_level=3, joliet=3)
    for number, (name, content) in enumerate(members.items()):
        short = f"/FILE{number}.{PurePosixPath(name).suffix[1:4].upper()};1"
        image.add_fp(io.BytesIO(content), len(content), short, joliet_path=f"/{name}")
    out = io.BytesIO()
    image.write_fp(out)
    image.close()
    return out.getvalue()


def mail(
    sender: str,
    subject: str,
    *,
    text: str = "",
    html: str = "",
    files: dict[str, bytes] | None = None,
    inline: dict[str, bytes] | None = None,
    headers: Sequence[tuple[str, str]] = (),
) -> bytes:
    """Return a message with CRLF line ends, and with `headers` above From and Subject.

    The HTML shows an inline image as `cid:NAME`. To, Date and Message-ID are left to `headers`.
    """
    message = EmailMessage(SMTP)
    if text or not html:
        message.set_content(text, cte="quoted-printable" if text.isascii() else "base64")
    body = message
    if html and text:
        message.add_alternative(html, subtype="html", cte="quoted-printable")
        body = list(message.iter_parts())[-1]
    elif html:
        message.set_content(html, subtype="html", cte="quoted-printable")
    for name, content in (inline or {}).items():
        body.add_related(
            content, *_media_type(name), cid=f"<{name}>", filename=name, disposition="inline"
        )
    for name, content in (files or {}).items():
        message.add_attachment(content, *_media_type(name), filename=name)

    # The fields are folded apart from the body so that they come first. The long limit keeps the
    # library from turning a long Message-ID or address into encoded words.
    head = EmailMessage(SMTP)
    for name, value in (*headers, ("From", sender), ("Subject", subject)):
        head[name] = value
    unfolded = SMTP.clone(max_line_length=998)
    fields = [(unfolded if v.isascii() else SMTP).fold_binary(k, v) for k, v in head.items()]
    return b"".join(fields) + message.as_bytes()


def _media_type(name: str) -> list[str]:
    suffix = PurePosixPath(name).suffix.lower()
    return MEDIA_TYPES.get(suffix, "application/octet-stream").split("/")
