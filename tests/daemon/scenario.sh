# What an operator does and expects. boot.sh runs this under a real systemd.

eventually() {
  for _ in $(seq 300); do
    if "$@"; then return; fi
    sleep 0.1
  done
  false
}
logged() { [ "$(grep -c "\"event\":\"$1\"" /run/out/log)" -ge "${2:-1}" ]; }
api() {
  curl --noproxy '*' -fsS -H "Authorization: Bearer $(cat /var/lib/filterd/token)" "$@"
}

mkdir -p /run/units/filterd.service.d
printf '%s\n' '[Service]' 'WatchdogSec=5' 'StandardOutput=append:/run/out/log' \
  'ExecStopPost=/bin/echo ended by ${SERVICE_RESULT}' >/run/units/filterd.service.d/test.conf

# It becomes ready.
make -C /run/source install-service
systemctl is-active filterd
logged ready
api http://127.0.0.1:8025/healthz

# It filters a mail, with workers and a Unix socket that Postfix's user can reach.
sed -i 's/^# workers = 1/workers = 2/; s/^# \[smtp\]/[smtp]/' /etc/filterd/filterd.toml
sed -i 's|^listen = "127.0.0.1:10026"|listen = "unix:/var/spool/postfix/filterd/milter"|' \
  /etc/filterd/filterd.toml
systemctl stop filterd
systemctl start filterd-postfix.socket filterd
reach() {
  setpriv --reuid "$1" --regid "$2" --clear-groups /opt/filterd/bin/python3 -c \
    'import socket; socket.socket(socket.AF_UNIX).connect("/var/spool/postfix/filterd/milter")'
}
reach postfix postfix
if reach nobody nogroup; then false; fi
smtp-sink -u nobody -D /tmp/delivered 127.0.0.1:10025 10 &
/opt/filterd/bin/python3 -c '
import smtplib
from filterd.message import GTUBE
with smtplib.SMTP("127.0.0.1", 10024, "client") as client:
    for body in ("See you at noon.", GTUBE):
        client.sendmail("a@example.com", ["b@example.org"], f"Subject: Lunch\r\n\r\n{body}\r\n")
'
[ "$(grep -c '^X-Spam-Status: No' /tmp/delivered)" = 1 ]
[ "$(filterd quarantine list --json | wc -l)" = 1 ]

# The trainer runs in the sandbox, and root's commands leave nothing that the service cannot open.
api -d '{"text": "代开发票，点数优惠", "label": "spam"}' http://127.0.0.1:8025/v1/learn
eventually logged refit
printf 'ham\t明天见\n' >/tmp/lesson.tsv
filterd train /tmp/lesson.tsv
[ -z "$(find /var/lib/filterd ! -user filterd)" ]

# It reloads.
sed -i 's/^# min_examples = 200/min_examples = 0/' /etc/filterd/filterd.toml
systemctl reload filterd
eventually logged reloaded

# A connection made while it is down is answered, not refused.
systemctl stop filterd
api http://127.0.0.1:8025/healthz

# The watchdog restarts it when it hangs.
eventually logged ready 3
kill -STOP "$(systemctl show -P MainPID filterd)"
eventually logged ready 4
grep -q 'ended by watchdog' /run/out/log
api http://127.0.0.1:8025/healthz

# The timer's service runs in the same sandbox.
printf '%s\n' '[digest]' 'local_domains = ["example.net"]' 'url = "http://127.0.0.1:8025"' \
  'sender = "postmaster@example.net"' >>/etc/filterd/filterd.toml
systemctl start filterd-digest.timer filterd-digest.service
systemd-analyze verify --recursive-errors=no /etc/systemd/system/filterd*

if logged bug || logged failing; then false; fi
touch /run/out/passed
