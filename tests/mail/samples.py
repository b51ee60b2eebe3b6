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
