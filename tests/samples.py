"""Messages for the tests. They are model-written."""

from filterd.learning import learn
from filterd.message import GTUBE
from filterd.store.audit import Actor, Event

TESTER = Actor("test")

HAM = [
    "明天下午三点在二楼会议室开会，请带上上周的报告",
    "妈，我今晚加班，不回家吃饭了",
    "老师您好，论文第三章已经改好，请您抽空看看",
    "周末一起去爬山吧，早上八点地铁站见",
]
SPAM = [
    "代开各类增值税发票，点数优惠，保真可查，联系王经理",
    "澳门真人娱乐城注册即送彩金，百家乐天天返水",
    "无抵押贷款当天放款，黑户可做，加微信咨询",
    "兼职刷单日赚五百，在家即可操作，名额有限",
]


def event(deed="teach"):
    return Event.new(TESTER, deed)


def teach(store, channel, examples):
    return learn.teach(store, event(), channel, examples)


def forget(store, channel, documents):
    return learn.forget(store, event("forget"), channel, documents)


def queue_release(store, id):
    """As if the process that was asked to release it had died before it sent."""
    addresses = [copy.address for copy in store.queue.copies([id])[id]]
    store.releases.queue({id: addresses}, event("release"))


def table(folder):
    """Write the samples as a training file."""
    path = folder / "samples.tsv"
    rows = [f"ham\t{text}" for text in HAM] + [f"spam\t{text}" for text in SPAM]
    path.write_text("\n".join(rows))
    return path


def mail(body, subject="Note"):
    head = f"From: a@example.com\r\nSubject: {subject}\r\nContent-Type: text/plain; charset=utf-8"
    return f"{head}\r\n\r\n{body}\r\n".encode()


def held_mail(subject="Note"):
    return mail(GTUBE, subject)
