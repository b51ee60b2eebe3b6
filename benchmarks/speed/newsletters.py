"""Present-day HTML mail, as mailing services lay it out: nested tables, styles and long links."""

import random
from collections.abc import Callable, Sequence
from html import escape

from tests.attacks import files

Attach = Callable[[str, int], dict[str, bytes]]

ATTACHMENTS: dict[str, Attach] = {
    "no attachment": lambda _text, _number: {},
    "with a PDF": lambda text, _number: {"账单.pdf": files.pdf(text)},
    "with a docx": lambda text, _number: {"通知.docx": files.docx(text)},
    "with a photo": lambda _text, number: {"IMG.jpg": files.picture(800 + number, 600, "JPEG")},
}

_HEAD = """<!DOCTYPE html><html><head><meta charset="utf-8"><style>
body{margin:0;padding:0}table{border-collapse:collapse}.title{font-size:20px;font-weight:bold}
.preview{display:none;max-height:0;overflow:hidden}
@media only screen and (max-width:600px){.column{width:100%%!important}.wide{display:none}}
</style></head><body><div class="preview">%s</div>
<table role="presentation" width="600" align="center" cellpadding="0" cellspacing="0">"""
_BLOCK = """
<tr><td style="padding:12px 24px;background-color:#ffffff;border-bottom:1px solid #e8e8e8">
<table role="presentation" class="column" width="100%" cellpadding="0" cellspacing="0" border="0">
<tr><td width="160" valign="top"><a href="{link}" target="_blank"><img width="144" alt=""
 src="https://img.shop.example/{token}.png" style="display:block;border:0;height:auto"></a></td>
<td valign="top" style="font-family:Helvetica,Arial,sans-serif;font-size:15px;color:#333333">
<p style="margin:0 0 8px;line-height:1.5;mso-line-height-rule:exactly">{text}</p>
<a href="{link}" style="display:inline-block;padding:8px 20px;border-radius:4px;color:#ffffff;
 background-color:#1a73e8;text-decoration:none">查看详情</a></td></tr></table></td></tr>"""


def made(texts: Sequence[str], count: int, attach: Attach, seed: str) -> list[bytes]:
    chance = random.Random(seed)
    return [_mail(chance, texts, attach) for _ in range(count)]


def _mail(chance: random.Random, texts: Sequence[str], attach: Attach) -> bytes:
    chosen, token = chance.sample(texts, chance.randint(10, 52)), chance.randbytes
    blocks = (
        _BLOCK.format(
            text=escape(text),
            token=token(8).hex(),
            link=f"https://click.shop.example/t/{token(32).hex()}?utm_source=mail",
        )
        for text in chosen
    )
    return files.mail(
        "商城 <news@shop.example>",
        chosen[0][:30],
        text="\n\n".join(chosen),
        html=_HEAD % escape(chosen[0]) + "".join(blocks) + "</table></body></html>",
        files=attach("\n".join(chosen[:10]), chance.randrange(400)),
        headers=[
            ("To", "li@corp.example"),
            ("Date", "Mon, 04 Jan 2027 09:00:00 +0800"),
            ("Message-ID", f"<{token(12).hex()}@shop.example>"),
            ("List-Unsubscribe", f"<https://shop.example/leave/{token(16).hex()}>"),
        ],
    )
