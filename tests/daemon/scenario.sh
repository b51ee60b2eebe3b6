# What an operator does and expects. boot.sh runs this under a real systemd.

eventually() {
  for _ in $(seq 900); do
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
printf '%s\n' '[Service]' 'WatchdogSec=10' 'StandardOutput=append:/run/out/log' \
  'ExecStopPost=/bin/echo ended by ${SERVICE_RESULT}' >/run/units/filterd.service.d/test.conf

# It becomes ready.
make -C /run/source install-service
systemctl is-active filterd
logged ready
api http://127.0.0.1:8025/healthz

# It filters mail for Debian's own Postfix, set up as the guide says.
mkdir -p /var/spool/postfix /var/lib/postfix
chown postfix /var/lib/postfix
cp /usr/share/postfix/master.cf.dist /etc/postfix/master.cf
printf '%s\n' 'compatibility_level = 3.6' 'myhostname = mx.test' 'inet_protocols = ipv4' \
  'defer_transports = smtp' 'smtpd_peername_lookup = no' 'smtp_dns_support_level = disabled' \
  'alias_maps =' 'local_recipient_maps =' 'mynetworks = 127.0.0.0/8' >/etc/postfix/main.cf
make -C /run/source install-postfix install-postfix
filterd doctor
filters() {
  /opt/filterd/bin/python3 -c '
import smtplib
from filterd.message import GTUBE
with smtplib.SMTP("127.0.0.1", 25, "client") as client:
    for body in ("See you at noon.", GTUBE):
        client.sendmail("a@example.com", ["b@example.org"], f"Subject: Lunch\r\n\r\n{body}\r\n")
'
  eventually queued "$1"
  [ "$(filterd quarantine list --json | wc -l)" = "$1" ]
}
queued() { [ "$(grep -ral 'X-Spam-Status: No' /var/spool/postfix/deferred | wc -l)" = "$1" ]; }
filters 1

# So it does with workers, and over a Unix socket in the chroot that only Postfix can reach.
# That socket and Dovecot's are added as the guides say, while clients keep connecting.
groupadd -f vmail
cp /run/source/plugins/dovecot/filterd-spamd.socket /etc/systemd/system/
systemctl enable filterd-postfix.socket filterd-spamd.socket
printf '\n[spamd]\nlisten = "unix:/run/filterd-spamd"\n' >>/etc/filterd/filterd.toml
sed -i 's/^# workers = 1/workers = 2/' /etc/filterd/filterd.toml
sed -i 's|^listen = "127.0.0.1:10026"|listen = "unix:/var/spool/postfix/filterd/milter"|' \
  /etc/filterd/filterd.toml
postconf smtpd_milters=unix:filterd/milter
postfix reload
for _ in $(seq 300); do
  api http://127.0.0.1:8025/healthz || true
  if [ -e /tmp/restarted ]; then break; fi
done >/dev/null &
systemctl restart filterd
touch /tmp/restarted
wait $!
filters 2
[ "$(stat -c %G:%a /run/filterd-spamd)" = vmail:660 ]
spamc --socket /run/filterd-spamd -K
[ "$(stat -c %G:%a /var/spool/postfix/filterd/milter)" = postfix:660 ]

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

# Debian's own unit starts Postfix only once it is ready.
postfix stop
cp /lib/systemd/system/postfix@.service /run/units/
systemctl daemon-reload
systemctl stop filterd
systemctl start filterd postfix@-
[ "$(systemctl show -P InactiveExitTimestampMonotonic postfix@-)" -ge \
  "$(systemctl show -P ActiveEnterTimestampMonotonic filterd)" ]

# The timer's service runs in the same sandbox.
printf '%s\n' '[digest]' 'local_domains = ["example.net"]' 'url = "http://127.0.0.1:8025"' \
  'sender = "postmaster@example.net"' >>/etc/filterd/filterd.toml
systemctl start filterd-digest.timer filterd-digest.service
cd /etc/systemd/system
systemd-analyze verify --recursive-errors=no ./filterd*.service ./filterd*.socket ./filterd*.timer

if logged bug || logged failing; then false; fi
touch /run/out/passed
