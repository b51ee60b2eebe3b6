"""Model-written mails that the tests' sites pass, tag and hold."""

from filterd.message import GTUBE

SPAM_TEXT = (
    "我公司有多余的增值税发票可以优惠代开，点数低，验证后付款，欢迎来电洽谈：13800000000 张经理"
)
HAM_TEXT = "小王你好，我觉得昨天讨论的那个问题还是不太明白，明天下午去实验室找你聊聊吧，谢谢。"


def mail(text, subject=b"Subject: hello\r\n", extra=b"", charset="utf-8"):
    return (
        b"From: Li <li@client.test>\r\nTo: wang@mx.test\r\n"
        b"Date: Mon, 4 Jan 2021 10:00:00 +0800\r\nMessage-ID: <1@client.test>\r\n"
        + subject
        + extra
        + b"MIME-Version: 1.0\r\nContent-Type: text/plain; charset=%s\r\n" % charset.encode()
        + b"Content-Transfer-Encoding: 8bit\r\n\r\n"
        + text.encode(charset)
        + b"\r\n"
    )


HAM, SPAM = mail(HAM_TEXT), mail(SPAM_TEXT)
HELD = mail(f"{GTUBE}\r\n.朱镕基的发票\r\n..\r\n.", charset="gbk")


MEMORY_CAP = 512 * 2**20


def hostile():
    def multipart(number):
        return b"Content-Type: multipart/mixed; boundary=b%d\r\n\r\n--b%d\r\n" % (number, number)

    attachment = b"Content-Type: application/zip\r\n\r\n" + (b"QUJD" * 19 + b"\r\n") * 340_000
    unclosed = b"<div><b>" * 500_000 + b"\r\n"
    return {
        "a 25 MB attachment": multipart(0) + attachment + b"--b0\r\n" + SPAM,
        "10,000 parts": multipart(0) + b"\r\nhello\r\n--b0\r\n" * 10_000,
        "10,000 levels": b"".join(map(multipart, range(10_000))) + SPAM,
        "a 1 MB subject": b"Subject: " + b"=?gbk?B?t6LGsQ==?=\r\n " * 50_000 + b"end\r\n" + SPAM,
        "170,000 header fields": b"A: b\r\n" * 170_000 + SPAM,
        "2 million bare CRs": SPAM + b"\r." * 2_000_000 + b"\r\n",
        "a million unclosed tags": b"Content-Type: text/html\r\n\r\n" + unclosed,
    }
