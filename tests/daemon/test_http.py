import http.client
import json
import select
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from filterd.message import GTUBE
from filterd.web.server import MAX_BATCH, MAX_TEXT
from tests.daemon.patching import patched
from tests.harness import TOKEN, Site, until
from tests.samples import HAM, SPAM, held_mail, mail, table

ODD = "紫色的长颈鹿在图书馆里慢慢地吃西瓜"


def serving(folder, **settings):
    one = Site(folder, **settings)
    yield one.start()
    one.stop()
    assert one.events("bug") == []


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    yield from serving(tmp_path_factory.mktemp("http"), http={}, mail={"max_megabytes": 0.5})


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    yield from serving(tmp_path_factory.mktemp("impatient"), http={"idle_seconds": 2})


def post(one, body, headers=()):
    connection = http.client.HTTPConnection("127.0.0.1", one.port("http"), timeout=30)
    connection.request(
        "POST", "/v1/check", body, {"Authorization": f"Bearer {TOKEN}", **dict(headers)}
    )
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def test_a_verdict_is_the_same_object_as_the_command_prints(api):
    status, verdict = api.http("/v1/check", {"text": SPAM[0]})
    assert status == 200
    assert [verdict] == api.lines("check", "--json", SPAM[0])
    assert list(verdict) == ["action", "probability", "score", "reason", "terms"]
    assert (verdict["action"], verdict["reason"]) == ("tag", "model")
    assert verdict["terms"][0]["term"] in SPAM[0]


def test_a_batch_gives_the_single_verdicts_in_order(api):
    texts = [*SPAM, "", GTUBE, *HAM]
    singles = [api.http("/v1/check", {"text": text, "explain": False})[1] for text in texts]
    verdicts = api.http("/v1/check", {"texts": texts * 60})[1]["verdicts"]
    assert [verdict["action"] for verdict in verdicts] == [v["action"] for v in singles] * 60
    assert [v["score"] for v in verdicts] == pytest.approx(
        [v["score"] for v in singles] * 60, abs=1e-4
    )


def test_gtube_gets_its_verdict_and_nothing_is_stored(api):
    verdict = api.http("/v1/check", held_mail())[1]
    assert (verdict["action"], verdict["reason"]) == ("quarantine", "gtube")
    assert api.held() == api.held("--tagged") == []


def test_half_an_emoji_is_no_way_round_the_filter(api):
    assert api.http("/v1/check", {"text": SPAM[0] + "\ud83d"})[1]["action"] == "tag"


@pytest.mark.parametrize("path", ["/v1/check", "/v1/learn", "/v1/forget"])
@pytest.mark.parametrize("token", [None, "wrong", TOKEN[:-1], "é"])
def test_the_api_needs_the_token(api, path, token):
    assert api.http(path, {"text": "你好", "label": "ham"}, token=token)[0] == 401


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/v1/check", {}, "text"),
        ("/v1/check", {"txt": "a"}, "txt"),
        ("/v1/check", {"text": 5}, "text"),
        ("/v1/check", {"text": "a", "texts": ["b"]}, "texts"),
        ("/v1/check", {"text": "a" * (MAX_TEXT + 1)}, str(MAX_TEXT)),
        ("/v1/check", {"texts": ["a"] * (MAX_BATCH + 1)}, str(MAX_BATCH)),
        ("/v1/check?explain=perhaps", b"", "explain"),
        ("/v1/learn", {"text": "a"}, "label"),
        ("/v1/learn", {"text": "a", "label": "eggs"}, "label"),
    ],
)
def test_a_wrong_request_is_told_its_cause(api, path, body, named):
    status, answer = api.http(path, body)
    assert status == 400
    assert named in answer["error"]


@pytest.mark.parametrize("body", [b"{", b"[" * 100_000, '{"text":"发票"}'.encode("gbk"), b""])
def test_a_body_that_is_not_json_is_refused(api, body):
    assert post(api, body)[0] == 400


def test_a_body_past_the_limit_is_refused_before_it_is_sent(api):
    assert post(api, b"", {"Content-Length": 2**30})[0] == 413
    assert post(api, iter([b"x" * 2**18] * 3), {"Content-Type": "message/rfc822"})[0] == 413


@pytest.mark.parametrize(
    "sent",
    [
        "",
        "POST /v1/check HTTP/1.1\r\nHost: a",
        f"POST /v1/check HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n"
        "Content-Length: 9\r\n\r\n{",
    ],
)
def test_an_idle_or_stalled_client_is_dropped(impatient, sent):
    with socket.create_connection(("127.0.0.1", impatient.port("http")), timeout=30) as peer:
        peer.sendall(sent.encode())
        assert peer.makefile("rb").read()[9:12] in (b"", b"408")


def test_a_trickled_body_is_dropped(impatient):
    head = f"POST /v1/check HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n"
    with socket.create_connection(("127.0.0.1", impatient.port("http")), timeout=30) as peer:
        peer.sendall(f"{head}Content-Length: 300\r\n\r\n".encode())
        while not select.select([peer], [], [], 0.1)[0]:
            peer.sendall(b" ")
        assert peer.recv(12) == b"HTTP/1.1 408"


def test_the_log_has_a_line_for_each_message_and_none_of_its_text(site):
    one = site(http={}).start()
    one.http("/v1/check", {"text": SPAM[0], "sender": "\x1b[2J\x9b"})
    one.http("/v1/check", mail("secret words", "secret subject"))
    with socket.create_connection(("127.0.0.1", one.port("http"))) as peer:
        peer.sendall(b"secret \xff request\r\n\r\n")
        peer.recv(1000)
    assert [line["action"] for line in one.events("message")] == ["tag", "pass"]
    log = one.log_file.read_text()
    assert log.isascii()
    assert not any(word in log for word in ("secret", "\x1b", json.dumps("发票")[1:-1]))


def test_teaching_takes_effect_at_once_and_outlives_the_refit(site, engine):
    one = site(**engine, http={}).start()

    def action():
        return one.http("/v1/check", {"text": ODD})[1]["action"]

    assert action() == "pass"
    assert one.http("/v1/learn", {"text": ODD, "label": "spam"})[1]["added"] == 1
    assert action() == "tag"
    until(lambda: one.events("refit"), 120)
    assert action() == "tag"
    assert one.http("/v1/learn", {"text": ODD, "label": "ham"})[1]["moved"] == 1
    assert action() == "pass"
    assert one.http("/v1/forget", {"text": ODD})[1] == {"forgotten": 1}


def test_a_raw_mail_is_taught_to_the_mail_channel(site):
    one = site(http={}).start()
    assert one.http("/v1/learn?label=spam", mail(ODD))[1]["added"] == 1
    assert one.http("/v1/check", mail(ODD))[1]["action"] == "tag"
    assert one.http("/v1/check", {"text": ODD})[1]["action"] == "pass"


def test_the_daemon_picks_up_what_the_command_teaches(site):
    one = site(http={}, classifier={"starter": False}).start()
    assert one.http("/v1/check", {"text": SPAM[0]})[1]["action"] == "pass"
    one.run("train", table(one.folder))
    [expected] = one.lines("check", "--json", SPAM[0])
    assert expected["action"] == "tag"
    until(lambda: one.http("/v1/check", {"text": SPAM[0]})[1] == expected)


def test_the_token_is_made_at_first_start_and_kept_private(site):
    one = site(http={})
    one.config.write_text(one.config.read_text().replace(f'token = "{TOKEN}"', ""))
    token = (one.start().state / "token").read_text().strip()
    one.stop()
    assert one.start().http("/v1/check", {"text": "你好"}, token=token)[0] == 200
    assert one.state.stat().st_mode & 0o777 == 0o700
    assert {file.stat().st_mode & 0o777 for file in one.state.iterdir()} == {0o600}


def test_health_fails_while_the_store_is_locked_and_verdicts_go_on(site):
    one = site(http={}).start()
    assert one.http("/healthz", token=None) == (200, {"status": "ok"})
    other = sqlite3.connect(one.state / "filterd.db")
    other.execute("BEGIN IMMEDIATE")
    until(lambda: one.http("/healthz", token=None)[0] == 503)
    assert one.http("/v1/check", {"text": HAM[0]})[1]["action"] == "pass"
    assert one.http("/v1/learn", {"text": HAM[0], "label": "ham"})[0] == 503
    other.close()
    until(lambda: one.http("/healthz", token=None)[0] == 200)


@pytest.mark.parametrize("text", ["slow", "slow" * 2000], ids=["short", "long"])
def test_a_slow_batch_lets_other_traffic_through(site, tmp_path, text):
    begun, freed = tmp_path / "begun", tmp_path / "freed"
    env = patched(
        tmp_path,
        "import os, time, filterd.pipeline.judge as j\n"
        "def one(self, message, *rest, quick=j.Judge.one, **more):\n"
        f"    if 'slow' in message.content and not os.path.exists('{freed}'):\n"
        f"        open('{begun}', 'w').close(), time.sleep(0.1)\n"
        "    return quick(self, message, *rest, **more)\n"
        "j.Judge.one = one\n",
    )
    one = site(http={}).start(env=env)
    with ThreadPoolExecutor() as threads:
        batch = threads.submit(one.http, "/v1/check", {"texts": [text] * 1000})
        until(begun.exists)
        # Until it is freed, the batch needs longer than any client here waits.
        assert one.http("/v1/check", {"text": HAM[0]})[0] == 200
        freed.touch()
        assert len(batch.result()[1]["verdicts"]) == 1000
