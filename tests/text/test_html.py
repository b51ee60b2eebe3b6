import pytest

from filterd.text.mail.document import MAX_LINKS, read_mail
from filterd.text.mail.html import MAX_DEPTH, MAX_LINK
from tests.review.browser import chromium

# In each page, WORD stands for the text in question.
HIDDEN = [
    '<div style="display:none!important;display:block">WORD</div>',
    "<div hidden>WORD</div>",
    '<div style="DISPLAY : NONE !important">WORD</div>',
    '<div style="display:/**/none"><p style="display:block">WORD</p></div>',
    '<span style="visibility:hidden">WORD</span>',
    '<span style="opacity:0">WORD</span>',
    '<span style="font-size:0">WORD</span>',
    '<span style="font:0/0 a">WORD</span>',
    '<div style="font-size:0px"><b style="font-size:2em">WORD</b></div>',
    '<span style="color:transparent">WORD</span>',
    '<span style="color:rgba(0,0,0,0)">WORD</span>',
    '<span style="color:#FFF">WORD</span>',
    "<font color=white>WORD</font>",
    "<font color=ffffff><p>WORD</p></font>",
    '<table bgcolor=navy><tr><td style="color:rgb(0,0,128)">WORD</td></tr></table>',
    '<div style="background:#000">WORD</div>',
    '<table style="display:none"><tr><td>WORD</td></tr> </table>',
    "<style>.a{display:none}</style><p class='b a'>WORD</p>",
    "<style><!-- i, #a {font-size:0} --></style><p id=a>WORD</p>",
    "<style>u{display:none}</style><u>WORD</u>",
    "<p class=a>WORD</p><style>.a{display:none}</style>",
    "<title>WORD</title>",
    "<template>WORD</template>",
]
NEVER_SHOWN = [
    "<!-- WORD -->",
    "<script>WORD</script>",
    "<style>/* WORD */</style>",
]
TOO_FAINT = ['<span style="color:#fafafa">WORD</span>', '<span style="font-size:1px">WORD</span>']
PROBABLY_HIDDEN = [
    '<div style="max-height:0;overflow:hidden">WORD</div>',
    '<div style="position:absolute;left:-9999px">WORD</div>',
    '<div style="text-indent:-9999px;white-space:nowrap">WORD</div>',
    "<style>.a{display:none} @media print {.a{display:block}}</style><p class=a>WORD</p>",
    "<div hidden><b><i>WORD</b></i></div>",
    "<!--[if mso]><xml><o:Dpi>96</o:Dpi></xml><p>WORD</p><![endif]-->",
    "<!--[IF mso]>&#87;ORD<![endif]-->",
]
SHOWN = [
    '<div style="opacity:0px;left:-999px">WORD</div>',
    '<div style="font-size:0"><span style="font-size:14px">WORD</span></div>',
    '<div style="font-size:0"><font size=2>WORD</font></div>',
    '<div style="visibility:hidden"><b style="visibility:visible">WORD</b></div>',
    '<div style="display:none;display:block">WORD</div>',
    '<div hidden style="display:block">WORD</div>',
    '<div style="max-height:0">WORD</div>',
    '<div style="mso-hide:all;background-color:white;border-color:white">WORD</div>',
    '<div style="font:700 12px/0 serif">WORD</div>',
    '<div style="color:odd;background:odd">WORD</div>',
    '<div style="color:white;background:linear-gradient(red,blue)">WORD</div>',
    '<div style="color:white"><a href=x>WORD</a></div>',
    "<body bgcolor=black text=white>WORD",
    "<table><tr bgcolor=#003366><td><font color=white>WORD</font></td></tr></table>",
    "<style>body{background:#000}</style><p style='color:#fff'>WORD</p>",
    "<style>.a{display:none} .a{display:block}</style><p class=a>WORD</p>",
    "<style>.a{display:none}</style><p class=a style='display:block'>WORD</p>",
    "<style>@media print{.a{display:none}}</style><p class=a>WORD</p>",
    "<html><body></body></html>WORD",
    "<head><odd>WORD</odd></head>",
    "<wbr hidden>WORD",
    "<noscript>WORD</noscript>",
]
# A browser shows these, though a simple reading says that they are hidden.
SHOWN_AFTER_ALL = [
    "<template><style>.a{display:none}</style></template><p class=a>WORD</p>",
    "<!-- <style>.a{display:none}</style> --><p class=a>WORD</p>",
    "<style type=text/odd>.a{display:none}</style><p class=a>WORD</p>",
    "<style media=print>.a{display:none}</style><p class=a>WORD</p>",
    "<style>.b .a{display:none}</style><p class=a>WORD</p>",
    "<table bgcolor=black><font color=black>WORD</font></table>",
    '<div style="color:white;text-shadow:1px 1px red">WORD</div>',
    """<div style="font-family:';display:none;'">WORD</div>""",
    "<b hidden><div></b>WORD</div>",
    "<svg height=0 width=0><style><p>WORD</p></style></svg>",
    "<img src=x alt=WORD>",
    "<input value=WORD>",
    "<style>p:after{color:red;CONTENT:'WORD'}</style><p>",
    "<iframe srcdoc='<p>WORD'></iframe>",
    "<h1 hidden></h2>WORD",
    "<p hidden><section>WORD</section></p>",
    "<li hidden><b><li>WORD</li></b></li>",
    "<td hidden>WORD</td>",
    "<table hidden>WORD<tr><td></td></tr></table>",
    "<table hidden><tr><td></td></tr>WORD</table>",
    "<table hidden><b>WORD</b></table>",
    "<div style='background:black'><font color=white><center>WORD</center></div>",
    "<div style='font-size:0'><table><tr><td>WORD</td></tr></table></div>",
    "<font color=white>WORD</font><body bgcolor=black>",
    "<style>.a{display:none} div .a{display:block}</style><div><p class=a>WORD</p></div>",
    "<style>.a{display:none} [class]{display:block}</style><p class=a>WORD</p>",
    "<style>.a{display:none} .a{d\\69splay:block}</style><p class=a>WORD</p>",
    "<style>tr td{background:red}</style><table><tr><td style='color:#fff'>WORD</table>",
    '<div style="display:none;displ\\61y:block">WORD</div>',
    '<div style="display:none ! odd">WORD</div>',
    '<div style="color:white;-webkit-text-fill-color:red">WORD</div>',
    '<div style="font-size:2px;zoom:8">WORD</div>',
    '<div style="x:(;display:none;)">WORD</div>',
]
LAST = '<p style="color:red;background:white">last</p>'


def read(page):
    return read_mail(b"Content-Type: text/html; charset=utf-8\n\n" + page.encode())


@pytest.mark.parametrize("page", HIDDEN + TOO_FAINT + PROBABLY_HIDDEN)
def test_text_that_seems_hidden_is_set_apart(page):
    document = read(page + LAST)
    assert (document.text, document.asides) == ("last", "WORD")


@pytest.mark.parametrize("page", NEVER_SHOWN)
def test_code_is_not_text(page):
    document = read(page + LAST)
    assert (document.text, document.asides) == ("last", "")


def test_generated_content_is_unescaped():
    assert read('<style>p:after{content:"\\53d1 " "\\7968\\d800"}</style>').asides == "发票\ufffd"


def test_a_line_that_is_partly_hidden_is_read_both_ways():
    document = read(
        "<p>one<p>代<b hidden>开</b>发<i hidden>票</i>吗<p>two<p hidden>a<br>b</p>three"
    )
    assert (document.text, document.asides) == ("one\n代发吗\ntwo\nthree", "代开发票吗\na\nb")


@pytest.mark.parametrize("page", SHOWN)
def test_visible_text_keeps_its_place(page):
    assert read(page + LAST).text == "WORD\nlast"


@pytest.mark.parametrize("page", SHOWN_AFTER_ALL)
def test_visible_text_is_never_lost(page):
    document = read(page + LAST)
    assert "WORD" in document.text + document.asides


def test_a_browser_agrees_with_these_lists():
    with chromium() as browser:
        size = {"width": 200, "height": 100}
        tab = browser.new_context(java_script_enabled=False, offline=True, viewport=size).new_page()

        def picture(page):
            tab.set_content(page)
            return tab.screenshot()

        def shows(page):
            # The same letters take the same room, so only their ink can differ.
            return picture(page.replace("WORD", "HIM")) != picture(page.replace("WORD", "MIH"))

        assert [page for page in HIDDEN + PROBABLY_HIDDEN + NEVER_SHOWN if shows(page)] == []
        assert [page for page in SHOWN + SHOWN_AFTER_ALL if not shows(page)] == []


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("&#21457;&#x7968;&nbsp;&amp;&lt;b&gt; &odd;", "发票 &<b> &odd;"),
        ("发<b>票</b><!-- x -->优<i hidden>的</i>\0\u200b惠", "发票优惠"),
        ("one\ntwo<br>three<p>four</p>five", "one two\nthree\nfour\nfive"),
        ("<table><tr><td>a</td><td>b</td></tr><tr><td>c</table>", "a b\nc"),
        ("<pre>a\nb</pre>", "a\nb"),
        ("<meta charset=big5>发票", "发票"),
        ("发<i hidden>&#xD801;\ufdd1的</i>票", "发票"),
        ("a < b <i", "a < b"),
        ("<p>&nbsp;</p>" * 30_000 + "发票", "发票"),
        ("<style>" + "p{margin:0}" * 10_000 + "</style>发票", "发票"),
        ("<div><font>" * 20 * MAX_DEPTH + "&#21457;票", "发票"),
    ],
    ids=lambda value: value[:20],
)
def test_text(page, text):
    assert read(page).text == text


def test_links():
    page = (
        '<a href="http://a.example/?x&amp;y">1</a><a href=#top></a><a href="http://a.example/?x&y">'
    )
    page += "</a><form action=http://b.example></form><a hidden href=http://c.example></a>"
    assert read(page).links == ("http://a.example/?x&y", "http://b.example", "http://c.example")


def test_links_are_limited():
    assert len(read(f"<a href={'x' * 1000}></a>").links[0]) == MAX_LINK
    for count in MAX_LINKS, MAX_LINKS + 1:
        document = read("".join(f"<a href={n}></a>" for n in range(count)))
        assert (len(document.links), document.overgrown) == (MAX_LINKS, count > MAX_LINKS)
