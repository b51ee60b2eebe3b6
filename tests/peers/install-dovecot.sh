#!/usr/bin/env bash
# Unpacks Debian 13's Dovecot 2.4 and all that it needs for the tests, as root, from the mirror that
# the machine uses. The tests mount this /usr over the real one, for Dovecot alone.
set -euo pipefail

target=/opt/filterd-test-peers/debian13
[ -d $target ] && exit

mkdir -p "$(dirname $target)"
work=$(mktemp -d $target.XXXXXX)
trap 'rm -r "$work"' EXIT
chmod 755 "$work"
mkdir -p "$work"/{lists,archives}/partial "$work/root"
touch "$work/status"
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
keys=/usr/share/keyrings/debian-archive-keyring.gpg
echo "deb [signed-by=$keys] $mirror trixie main" >"$work/sources.list"

apt=(
  apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=-
  -o Dir::State::Lists="$work/lists" -o Dir::State::status="$work/status" -o Dir::Cache="$work"
)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends \
  dash dovecot-imapd dovecot-lmtpd dovecot-sieve spamc
for package in "$work"/archives/*.deb; do
  dpkg -x "$package" "$work/root"
done
# They must be no way to become root for anyone else.
chmod -R ug-s "$work/root"
mv "$work/root" $target
