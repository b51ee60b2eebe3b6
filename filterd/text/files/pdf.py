"""The text, links, QR codes and embedded files of a PDF, by PDFium. No script in it is run."""

import ctypes
import math
from collections.abc import Iterator
from contextlib import closing

import pypdfium2
from pypdfium2 import raw

from filterd.text.files import images
from filterd.text.files.contents import MAX_LENGTH, MAX_LINKS, Contents

MAX_PAGES = 50
DRAWN_PAGES = 3
"""These are drawn and searched for QR codes, which may be shapes and not images."""

_PAGE_PIXELS = 1_400_000
"""A4 at 120 dots to the inch, at which a code two centimetres wide can be read."""
_MOST_IMAGE_PIXELS = 50_000_000

# PDFium is started anew with no folder of fonts. Neither the text nor a QR code needs the machine's
# fonts, and loading a Chinese one takes twice as long as all the rest.
_NO_FOLDERS = (ctypes.POINTER(ctypes.c_char) * 1)()
raw.FPDF_DestroyLibrary()
raw.FPDF_InitLibraryWithConfig(raw.FPDF_LIBRARY_CONFIG(version=2, m_pUserFontPaths=_NO_FOLDERS))


def read_pdf(name: str, data: bytes, contents: Contents) -> Iterator[tuple[str, bytes]]:
    """Yield the name and bytes of each embedded file."""
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code != raw.FPDF_ERR_PASSWORD:
            raise
        contents.note("encrypted", name)
        return
    with closing(document):
        for number in range(min(len(document), MAX_PAGES)):
            if not contents.text_left:
                break
            with closing(document[number]) as page:
                contents.add_text(page.get_textpage().get_text_bounded())
                contents.links += _links(document, page)
                if number < DRAWN_PAGES and contents.pixels_left > 0 and not _is_plan(page):
                    scale = math.sqrt(_PAGE_PIXELS / math.prod(page.get_size()))
                    images.search(page.render(scale, grayscale=True).to_pil(), contents)
        for number in range(document.count_attachments()):
            embedded = document.get_attachment(number)
            yield embedded.get_name(), bytes(embedded.get_data())


def _is_plan(page: pypdfium2.PdfPage) -> bool:
    """Whether it has a scan so large that drawing it could use up the time or the memory."""
    found = page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])
    return any(math.prod(image.get_px_size()) > _MOST_IMAGE_PIXELS for image in found)


def _links(document: pypdfium2.PdfDocument, page: pypdfium2.PdfPage) -> Iterator[str]:
    position, link = ctypes.c_int(), raw.FPDF_LINK()
    for _ in range(MAX_LINKS):
        if not raw.FPDFLink_Enumerate(page, position, link):
            return
        if action := raw.FPDFLink_GetAction(link):
            size = raw.FPDFAction_GetURIPath(document, action, None, 0)
            target = ctypes.create_string_buffer(size)
            if raw.FPDFAction_GetURIPath(document, action, target, size):
                yield target.value[:MAX_LENGTH].decode(errors="replace")
