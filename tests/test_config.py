import re
import tomllib

import msgspec
import pytest

from filterd import config
from filterd.errors import InputError
from tests.harness import ROOT

SAMPLE = ROOT / "etc" / "filterd.toml"


def load(tmp_path, text, encoding="utf-8"):
    file = tmp_path / "filterd.toml"
    file.write_bytes(text.encode(encoding))
    return config.load(file)


def uncommented():
    return tomllib.loads(re.sub(r"(?m)^# (?=\[+\w+\]+$|\w+ = \S)", "", SAMPLE.read_text()))


def test_the_sample_file_names_every_setting():
    listed = uncommented()
    settings = msgspec.convert(listed, config.Settings)
    listener_keys = {key for name in config.LISTENERS for key in listed[name]}
    for name, value in msgspec.structs.asdict(settings).items():
        assert name in listed
        if isinstance(value, config.Table):
            keys = listener_keys if name in config.LISTENERS else listed[name]
            assert set(value.__struct_fields__) <= set(keys)
    assert set(listed["policy"][0]) == set(config.PolicySettings.__struct_fields__)
    scope = set(config.ScopeSettings.__struct_fields__)
    assert set(listed["limit"][0]) == set(config.LimitSettings.__struct_fields__) - scope


def test_the_sample_file_shows_the_true_defaults():
    listed = uncommented()
    settings = msgspec.convert(listed, config.Settings)
    for name in listed.keys() - {"state", "store", "workers", "policy", "limit"}:
        table = getattr(settings, name)
        for field in msgspec.structs.fields(table):
            if field.default not in (None, (), msgspec.NODEFAULT):
                assert getattr(table, field.name) == field.default, (name, field.name)


def test_with_no_file_smtp_and_http_listen_on_loopback(tmp_path):
    listeners = config.load(state=tmp_path).listeners()
    assert {name: table.listen for name, table in listeners.items()} == {
        "smtp": "127.0.0.1:10024",
        "http": "127.0.0.1:8025",
    }


def test_an_empty_table_starts_its_listener(tmp_path):
    assert list(load(tmp_path, "[milter]\n[smpp]").listeners()) == ["milter", "smpp"]


def test_a_file_from_notepad_is_read_and_its_paths_start_beside_it(tmp_path):
    settings = load(tmp_path, 'state = "数据"\r\n[mail]\r\ntag_cost = 19\r\n', "utf-8-sig")
    assert (settings.state, settings.mail.tag_cost) == (str(tmp_path / "数据"), 19)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[mail]\ntag_kost = 9", "tag_kost"),
        ("[smpt]", "smpt"),
        ('[mail]\ntag_cost = "9"', "mail.tag_cost"),
        ("[sms]\ntag_cost = nan", "sms.tag_cost"),
        ("[sms]\ntag_cost = 100", "quarantine_cost"),
        ("[classifier]\nb = 1", "classifier.b"),
        ('[classifier]\npreset = "best"', "classifier.preset"),
        ('[smtp]\nlisten = "10024"', "HOST:PORT"),
        ('[smtp]\nlisten = "127.0.0..1:25"', "HOST:PORT"),
        ('[smtp]\nallow = ["everyone"]', "everyone"),
        ('[smtp]\nallow = ["0.0.0.0/0"]', "open relay"),
        ('[http]\ntls_key = "key.pem"', "tls_cert"),
        ('[smpp]\nupstream = "127.0.0.1:2776"', "own address"),
        ('[mail]\nsubject_tag = "a\\r\\nBcc: b"', "subject_tag"),
        ('[digest]\nurl = "http://a"\nsender = "a@b"', "local_domains"),
        ('[mail]\nlocal_networks = ["office"]', "office"),
        ('[mail]\nlocal_networks = ["0.0.0.0/0"]', "pass it"),
        ('[[policy]]\ndomain = "a.example"', "domain"),
        ('[policy]\nname = "a"', "[[policy]]"),
        ('[[policy]]\ndomains = ["li@a.example"]', "not a domain"),
        ("[[policy]]\ndomains = []", "domains"),
        ('[[policy]]\nrecipients = ["a.example"]', "not one address"),
        ('[[policy]]\ndomains = ["a.example"]\nchannel = "sms"', "match nothing"),
        ('[[policy]]\ndomains = ["a.example"]\nrecipients = ["li@b.example"]', "li@b.example"),
        ('[[policy]]\nname = "lax"\ntag_cost = 200', "policy lax: quarantine_cost"),
        ('[[policy]]\nname = "a"\n[[policy]]\nname = "a"', "another policy"),
        ('[[limit]]\nper = "recipient"\ncount = 10', "seconds"),
        ('[[limit]]\nper = "number"\ncount = 10\nseconds = 1', "limit[0].per"),
        ("workers = 0", "workers"),
        ("[mail\n", "line 1"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, named):
    with pytest.raises(InputError, match=re.escape(named)):
        load(tmp_path, text)


def test_a_file_in_another_encoding_is_named_as_such(tmp_path):
    with pytest.raises(InputError, match="save it as UTF-8"):
        load(tmp_path, "# 设置", "gbk")


def test_the_command_gives_one_line_for_a_wrong_setting_or_a_missing_file(site):
    one = site(mail={"tag_kost": 9})
    assert re.fullmatch(r"filterd: .*tag_kost.*\n", one.run("serve", ok=False).stderr)
    one.config.unlink()
    assert re.fullmatch(r"filterd: .*No such file.*\n", one.run("check", "x", ok=False).stderr)


def test_an_option_after_the_command_is_told_its_place(site):
    assert "before the command" in site().run("check", "x", "--state", "y", ok=False).stderr


def test_listing_a_mistyped_state_folder_says_so_and_makes_nothing(site):
    one = site()
    assert f"no store in {one.state}" in one.run("quarantine", "list").stderr
    assert not one.state.exists()
