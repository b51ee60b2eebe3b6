#!/bin/sh
# boot.sh FOLDER: install filterd with `make install`, under a real systemd that sees a throwaway
# /etc, /opt and /var/lib and has its own processes, network and cgroup. Then run scenario.sh there.
# Run it as root in the checkout. FOLDER/out gets the logs.
set -eu
folder=$1

case ${2:-outside} in
outside)
  mkdir -p "$folder/opt" "$folder/bin" "$folder/out" "$folder/source"
  cp -r Makefile README.md pyproject.toml setup.py filterd etc plugins systemd \
    tests/daemon/scenario.sh "$folder/source"
  find "$folder/source" -name '*.so' -delete
  cp -a /etc "$folder/etc"
  rm -rf "$folder"/etc/systemd/system/* "$folder/etc/filterd"
  chmod 755 "$folder/opt" "$folder/bin"
  unshare --mount "$0" "$folder" program

  group=$(findmnt -nt cgroup2 -o TARGET | head -1)/filterd-test-$$
  mkdir "$group"
  trap 'sleep 1; find "$group" -depth -type d -exec rmdir {} +' EXIT
  (
    echo 0 >"$group/cgroup.procs"
    exec timeout -s KILL 400 unshare --pid --mount --net --ipc --uts --cgroup --kill-child \
      --mount-proc "$0" "$folder" boot
  ) || true
  ;;

program)
  # pip needs the network, so this half of the installation comes before the boot.
  mount -t tmpfs tmpfs /usr/local/bin
  mkdir -p "$folder/opt/filterd"
  /usr/bin/make -C "$folder/source" install-program PYTHON=/usr/bin/python3 PREFIX="$folder/opt/filterd"
  sed -i '1s|.*|#!/opt/filterd/bin/python3|' "$folder/opt/filterd/bin/filterd"
  ln -s /opt/filterd/bin/filterd "$folder/bin/filterd"
  ;;

boot)
  ip link set lo up
  mount -t tmpfs -o mode=755 tmpfs /run
  mkdir -p /run/out /run/units /run/source /run/dev /run/systemd/system
  mount --bind "$folder/out" /run/out
  mount --bind "$folder/source" /run/source
  mount --bind "$folder/etc" /etc
  mount --bind "$folder/opt" /opt
  mount --bind "$folder/bin" /usr/local/bin

  # Only harmless devices, so that this systemd cannot touch the host's.
  mount -t tmpfs -o mode=755 tmpfs /run/dev
  for device in null zero random urandom tty ptmx; do cp -a /dev/$device /run/dev; done
  mkdir /run/dev/pts /run/dev/shm
  mount --bind /run/dev /dev
  mount -t devpts -o newinstance devpts /dev/pts

  for scratch in /var/lib /var/log /var/spool; do mount -t tmpfs -o mode=755 tmpfs $scratch; done
  for scratch in /tmp /var/tmp; do mount -t tmpfs tmpfs $scratch; done
  mount -t sysfs -o ro sysfs /sys
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mount --bind -o ro /proc/sys /proc/sys
  mount -o remount,bind,ro /

  # Empty targets stand for the rest of a boot, so that filterd's units run unchanged.
  for target in sysinit basic sockets timers shutdown multi-user; do
    printf '[Unit]\nDefaultDependencies=no\n' >/run/units/$target.target
  done
  printf '%s\n' '[Service]' 'ExecStart=/bin/sh -eux /run/source/scenario.sh' \
    'ExecStopPost=/bin/systemctl --force exit' 'StandardOutput=append:/run/out/scenario' \
    >/run/units/scenario.service
  cd /
  exec env -i container=test SYSTEMD_UNIT_PATH=/etc/systemd/system:/run/units \
    SYSTEMD_GENERATOR_PATH=/run/none /usr/bin/setpriv --bounding-set -sys_time,-sys_module,-sys_rawio \
    /lib/systemd/systemd --system --unit=scenario.service --log-target=null
  ;;
esac
