#!/usr/bin/env bash
# Unpacks Debian's Exim and Sendmail for the tests, as root. Installed, each would remove Postfix.
set -euo pipefail

target=/opt/filterd-test-peers
packages=(exim4-daemon-heavy sendmail-bin)
[ -x $target/usr/sbin/exim4 ] && [ -x $target/usr/libexec/sendmail/sendmail ] && exit

mapfile -t libraries < <(apt-cache depends "${packages[@]}" | awk '/Depends: lib/ {print $2}')
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends --no-upgrade \
  "${libraries[@]}"
# Exim has this user's name built in, and will not start without it.
getent passwd Debian-exim >/dev/null || useradd --system --shell /usr/sbin/nologin Debian-exim

downloads=$(mktemp -d)
trap 'rm -r "$downloads"' EXIT
chown _apt "$downloads"
(cd "$downloads" && apt-get download -qq "${packages[@]}")
for package in "$downloads"/*.deb; do
  dpkg -x "$package" $target
done
# They run as root in the tests, and must be no way to become root for anyone else.
chmod -R ug-s $target/usr
