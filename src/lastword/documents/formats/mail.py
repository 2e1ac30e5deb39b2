"""A mail's headers and body are page 1, and the pages of its attachments follow."""

from __future__ import annotations

import codecs
import email
import mimetypes
from collections.abc import Callable, Iterator
from email import policy
from email.message import MIMEPart
from pathlib import PurePath
from typing import cast

from lastword.documents.document import DocumentError, Page
from lastword.documents.formats import html
from lastword.documents.limits import check_length
from lastword.documents.text import decoded

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_BODIES = ("text/plain", "text/html")


def pages(data: bytes, read_attachment: Callable[[str, bytes], list[Page]]) -> list[Page]:
    if data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # An editor has saved it.
        data = decoded(data).encode()
    message = email.message_from_bytes(data.lstrip(), policy=policy.default)
    if not message.keys():
        raise DocumentError("the file is damaged, or is no mail: it has no headers")
    parts = list(_parts(message))
    bodies = [part for part in parts if _is_body(part)]
    texts = ["\n".join(f"{name}: {message[name]}" for name in _HEADERS if name in message), *map(_text, bodies)]
    markup = b"".join(map(_content, bodies))
    attached: list[Page] = []
    for part in (part for part in parts if not _is_body(part)):
        name = _name(part)
        try:
            if _is_shown_in(markup, part):  # Mostly logos, which would make each such mail need a model that sees.
                raise DocumentError("it is a picture inside the text")
            found = read_attachment(name, _content(part))
        except DocumentError as error:
            texts.append(f"Attachment not read: {name} ({error})")
            continue
        before = attached[-1].number if attached else 1
        texts.append(f"Attachment: {name}")
        attached += [page._replace(number=before + page.number) for page in found]
        check_length(attached[-1].number, sum(len(page.text) for page in attached))
    return [Page(1, "\n\n".join(texts)), *attached]


def _parts(part: MIMEPart) -> Iterator[MIMEPart]:
    """All of them, since some programs put more of the body after an attachment."""
    kind = part.get_content_type()
    if kind == "multipart/encrypted" or (kind.endswith("pkcs7-mime") and part.get_param("smime-type") != "signed-data"):
        raise DocumentError("the mail is encrypted")
    if part.get_content_maintype() != "multipart":
        yield part
        return
    if not (children := list(part.iter_parts())):
        raise DocumentError("the mail is damaged: its parts cannot be found")
    if kind == "multipart/alternative":  # The last is the best.
        versions = [each for each in children if each.is_multipart() or (_is_body(each) and _text(each).strip())]
        children = [each for each in children if each not in versions[:-1]]
    for child in children:
        yield from _parts(child)


def _is_body(part: MIMEPart) -> bool:
    return part.get_content_type() in _BODIES and not part.is_attachment()


def _is_shown_in(markup: bytes, part: MIMEPart) -> bool:
    identifier = str(part.get("Content-ID", "")).strip("<> ").encode(errors="replace")
    return part.get_content_maintype() == "image" and bool(identifier) and b"cid:" + identifier in markup


def _name(part: MIMEPart) -> str:
    name, kind = part.get_filename() or "unnamed", part.get_content_type()
    ending = ".eml" if kind == "message/rfc822" else mimetypes.guess_extension(kind) or ""
    is_named = name.lower().endswith(ending) or (ending != ".eml" and PurePath(name).suffix[1:].isalpha())
    return name if is_named else name + ending


def _content(part: MIMEPart) -> bytes:
    if part.is_multipart():  # An attached mail.
        return cast(MIMEPart, part.get_payload(0)).as_bytes(policy=policy.default.clone(refold_source="none"))
    return cast(bytes, part.get_payload(decode=True))


def _text(part: MIMEPart) -> str:
    read = html.text_of if part.get_content_subtype() == "html" else decoded
    return read(_content(part), part.get_content_charset())
