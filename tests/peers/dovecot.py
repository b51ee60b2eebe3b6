"""A private Dovecot on loopback, with LMTP and IMAP, set up from the files in plugins/dovecot."""

import imaplib
import shutil
import smtplib
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.harness import ROOT, free_port, listening, need, need_root, program, until
from tests.peers.postfix import plugin, public_folder

_CONFIG = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
hostname = mx.test
postmaster_address = postmaster@mx.test
protocols = imap lmtp
listen = 127.0.0.1
ssl = no
mail_uid = nobody
mail_gid = nogroup
namespace inbox {{
  inbox = yes
  mailbox Papierkorb {{
    special_use = \\Trash
  }}
}}
!include /usr/share/dovecot/conf.d/15-mailboxes.conf
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {imap_port}
  }}
}}
service anvil {{
  chroot =
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp_port}
  }}
}}
"""
_USERS = {
    "2.3": """
mail_home = {folder}/home/%n
mail_location = maildir:~/mail
passdb {{
  driver = static
  args = password=secret
}}
userdb {{
  driver = static
}}
""",
    "2.4": """dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
mail_home = {folder}/home/%{{user | username}}
mail_driver = maildir
mail_path = ~/mail
passdb static {{
  password = secret
}}
userdb static {{
}}
""",
}
_PLUGIN = {"2.3": "dovecot/95-filterd.conf", "2.4": "dovecot/95-filterd-2.4.conf"}
_DEBIAN_13 = Path("/opt/filterd-test-peers/debian13/usr")

_SASL = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = none
ssl = no
passdb {{
  driver = static
  args = password=secret
}}
service anvil {{
  chroot =
}}
service auth {{
  unix_listener {folder}/sasl {{
    mode = 0666
  }}
}}
"""


@contextmanager
def sasl():
    """Takes any login with the password "secret". Gives the lines for Postfix's main.cf."""
    need_root("to run Dovecot")
    folder = public_folder()
    (folder / "dovecot.conf").write_text(_SASL.format(folder=folder))
    command = [program("dovecot", "dovecot-core"), "-F", "-c", folder / "dovecot.conf"]
    with subprocess.Popen(command) as process:
        try:
            until((folder / "sasl").exists)
            yield (
                "smtpd_sasl_auth_enable = yes\nsmtpd_sasl_type = dovecot\n"
                f"smtpd_sasl_path = {folder}/sasl\n"
            )
        finally:
            process.terminate()
    shutil.rmtree(folder)


class Dovecot:
    """Use as a context manager. It teaches through the spamd gateway at `listen`.

    2.3 is the machine's own. 2.4 is Debian 13's, as install-dovecot.sh unpacks it.
    """

    def __init__(self, version="2.3"):
        need_root("to run Dovecot")
        self._dovecot, self._sievec = (program(n, "dovecot-sieve") for n in ("dovecot", "sievec"))
        program("spamc", "spamc")
        self._version, self._within = version, []
        if version == "2.4":
            need(_DEBIAN_13.is_dir(), "Dovecot 2.4, from tests/peers/install-dovecot.sh")
            mount = f'mount --bind -o ro {_DEBIAN_13} /usr && exec "$@"'
            self._within = [program("unshare", "util-linux"), "--mount", "sh", "-c", mount, "sh"]
        self._imap_port, self._lmtp_port = free_port(), free_port()

    def __enter__(self):
        self.folder = folder = public_folder()
        self.listen = f"unix:{folder}/spamd"
        scripts, config = folder / "filterd", folder / "dovecot.conf"
        ours = {"/etc/dovecot/filterd": str(scripts), "/run/filterd-spamd": f"{folder}/spamd"}
        shutil.copytree(ROOT / "plugins/dovecot", scripts)
        (scripts / "teach").write_text(plugin("dovecot/teach", ours))
        (folder / "home").mkdir()
        shutil.chown(folder / "home", "nobody")
        site = (_USERS[self._version] + _CONFIG).format(
            folder=folder, imap_port=self._imap_port, lmtp_port=self._lmtp_port
        )
        config.write_text(site + plugin(_PLUGIN[self._version], ours))
        subprocess.run([*self._within, self._sievec, "-c", config, scripts], check=True)
        self._process = subprocess.Popen([*self._within, self._dovecot, "-F", "-c", config])
        until(lambda: listening(self._imap_port) and listening(self._lmtp_port))
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait(60)
        shutil.rmtree(self.folder, ignore_errors=True)

    def log(self):
        return (self.folder / "log").read_text()

    def deliver(self, mail):
        with smtplib.LMTP("127.0.0.1", self._lmtp_port, "client.test") as lmtp:
            lmtp.sendmail("from@client.test", ["user@mx.test"], mail)

    def transport(self):
        """For the main.cf of a Postfix that delivers here."""
        return f"transport_maps = inline:{{mx.test=lmtp:inet:127.0.0.1:{self._lmtp_port}}}\n"

    def imap(self):
        imap = imaplib.IMAP4("127.0.0.1", self._imap_port, timeout=60)
        imap.login("user@mx.test", "secret")
        return imap
