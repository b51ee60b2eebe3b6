"""Fuzz the reading of mail.

    python -m fuzz mime -max_total_time=180 [FOLDER]

An input fails if reading it raises, or breaks a promise that `check` holds it to.
"""

from filterd.text.mail.document import read_mail
from filterd.text.visible import MAX_TEXT

WORDS = [
    *(b"\n", b"\n\n", b"\r\n", b"\r", b" ", b"\0", b"=", b"=\n", b"=E5", b'"', b";", b"--"),
    *(b"\nSubject:", b"\nFrom:", b"\nReply-To:", b"=?gbk?B?", b"=?utf-8?q?", b"?=", b"t6LGsQ=="),
    *(b"\n--b\n", b"\n--c\n", b"\n--b--\n", b"; charset=gbk", b"; charset=big5", b"; name*0*="),
    b"Content-Type: multipart/mixed; boundary=b\n",
    b"Content-Type: multipart/alternative; boundary=c\n",
    b"Content-Type: multipart/digest; boundary=b\n",
    b"Content-Type: message/rfc822\n",
    b"Content-Type: text/plain; charset=utf-16be\n",
    b"Content-Type: text/html\n\n",
    b"Content-Type: text/plain; charset=utf-7\n\n+2AA-",
    b"Content-Type: text/calendar\n\nSUMMARY;A=",
    b"Content-Type: application/pkcs7-mime\nContent-Transfer-Encoding: base64\n\n",
    b"MIAGCSqGSIb3DQEHAqCA",
    b'Content-Type: application/ms-tnef\n\nx\x9f>"\0\0\1\3\x90\6\0\xff\0\0\0\1\0\0\0',
    b"Content-Disposition: attachment; filename=a.eml\n",
    b"Content-Transfer-Encoding: base64\n",
    b"Content-Transfer-Encoding: quoted-printable\n",
    *(b"\xff\xfe", b"\xef\xbb\xbf", b"\x1b$B", b"\xb7\xa2", b"\xe5\x8f\x91", b"\xe2\x80\x8b"),
    *(b"<style>", b"</style>", b".a{", b"}", b"@media x{", b"/*", b"p>b,", b"<p class=a>", b">"),
    *(b'<div style="', b'">', b"</div>", b"<table bgcolor=red>", b"<td>", b"<a href=", b"<pre>"),
    *(b"<font color=", b"<!--", b"<b hidden>", b"</b>", b"<body>", b"</html>", b"&#", b"&nbsp;"),
    *(b"display:none;", b"color:", b"#fff;", b"rgba(0,0,0,.5)", b"font:", b"font-size:", b"0.1em"),
    *(b"overflow:hidden;", b"height:0;", b"position:fixed;", b"left:-999px", b"!important"),
    *(b"\xe2\x80\xae", b"&#8238;", b"<bdo>", b"unicode-bidi:bidi-override;"),
]


def check(raw: bytes) -> None:
    # In front, so that no input starts with what would be taken for an mbox's own line.
    mail = b"Received: by a\n" + raw
    document = read_mail(mail, "[SPAM]")
    headers = [value for _, value in document.headers]
    lines = [document.subject, document.sender, *headers, *document.links, *document.attachments]
    assert len(document.text) <= MAX_TEXT
    for text in (*lines, *document.text.split("\n"), *document.asides.split("\n")):
        assert text.encode().decode() == " ".join(text.split())
        assert "\0" not in text
    assert "\n\n" not in document.text
    for copy in (mail.replace(b"\n", b"\r\n"), b"From a@b Mon\n" + mail, mail + b"\n\r\n"):
        assert read_mail(copy, "[SPAM]") == document
    read_mail(raw)
