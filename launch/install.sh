#!/usr/bin/env bash
# Installs Pilotage as a service. Running it again upgrades, and keeps settings, site and flights.
set -euo pipefail

usage="usage: sudo launch/install.sh [--gpu | --onnxruntime WHEEL_OR_URL | --uninstall]"
launch_directory=$(cd "$(dirname "$0")" && pwd)
root=${DESTDIR:-}
program_directory=$root/opt/pilotage
settings_directory=$root/etc/pilotage
state_directory=$root/var/lib/pilotage
unit_directory=$root/etc/systemd/system
units=(pilotage.service pilotage-argus.path pilotage-argus.service)
rules_file=$root/etc/udev/rules.d/99-pilotage.rules
command_link=$root/usr/local/bin/pilotage

fail() { echo "Error: $*" >&2; exit 1; }
has_systemd() { [ -d "$root/run/systemd/system" ]; }

uninstall() {
  for unit in pilotage.service pilotage-argus.path; do
    [ ! -e "$unit_directory/$unit" ] || systemctl disable "$unit"
    if has_systemd; then systemctl stop "$unit" || true; fi
  done
  rm -rf "$program_directory" "${units[@]/#/$unit_directory/}" "$rules_file" "$command_link"
  if has_systemd; then systemctl daemon-reload; fi
  if id pilotage >/dev/null 2>&1; then
    [ ! -d "$state_directory" ] || chown -R root: "$state_directory"
    userdel pilotage
  fi
  echo "Removed. Your settings stay in $settings_directory, and your site and flights in $state_directory."
}

install_program() {
  python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
    fail "Python 3.10 or later with venv is needed: apt install python3-venv"
  case $(python3 -c 'import sys; print(sys.base_prefix)') in
    /root/* | /home/*) fail "python3 is in a home directory, which the service cannot read: use the system's" ;;
  esac
  [ -x "$program_directory/bin/pip" ] || python3 -m venv "$program_directory"
  # Built from a copy, so that root leaves nothing in your checkout.
  source_copy=$(mktemp -d)
  trap 'rm -rf "$source_copy"' EXIT
  cp -r "$launch_directory"/../{pyproject.toml,setup.py,README.md,api,onboard,ground,calibration,simulator,models} "$source_copy"
  # No extra: the drone gets only the libraries that fly.
  "$program_directory/bin/pip" install --quiet "$source_copy"
  # The CPU and GPU wheels overwrite each other, so a change starts from neither.
  if [ -n "$1" ] || ! "$program_directory/bin/python" -c 'import onnxruntime' 2>/dev/null; then
    "$program_directory/bin/pip" download --quiet --no-deps --dest "$source_copy/runtime" "${1:-onnxruntime}"
    "$program_directory/bin/pip" uninstall --quiet --yes onnxruntime onnxruntime-gpu 2>/dev/null
    "$program_directory/bin/pip" install --quiet "$source_copy"/runtime/*.whl
  fi
  mkdir -p "$(dirname "$command_link")"
  ln -sfn "$program_directory/bin/pilotage" "$command_link"
}

install_service() {
  id pilotage >/dev/null 2>&1 ||
    useradd --system --user-group --home-dir /var/lib/pilotage --shell /usr/sbin/nologin pilotage
  for group in dialout video render; do
    if getent group "$group" >/dev/null; then usermod --append --groups "$group" pilotage; fi
  done
  mkdir -p "$state_directory" "$settings_directory"
  chown -R pilotage: "$state_directory"
  [ -e "$settings_directory/pilotage.yaml" ] || install -m 644 "$launch_directory/pilotage.yaml" "$settings_directory"
  install -D -m 644 -t "$unit_directory" "${units[@]/#/$launch_directory/}"
  install -D -m 644 "$launch_directory/99-pilotage.rules" "$rules_file"
  systemctl enable pilotage.service pilotage-argus.path
  if has_systemd; then
    systemctl daemon-reload
    systemctl start pilotage-argus.path
    udevadm control --reload
    # A Jetson runs a login console on the header's UART.
    if systemctl is-enabled --quiet nvgetty 2>/dev/null; then
      systemctl disable --now nvgetty
      echo "Disabled nvgetty, the serial console, to free the UART."
    fi
    systemctl try-restart --no-block pilotage || echo "The service did not restart: see journalctl -u pilotage"
  fi
}

case "$#:${1:-}" in
  0: | 1:--uninstall) runtime="" ;;
  1:--gpu) runtime=onnxruntime-gpu ;;
  2:--onnxruntime) runtime=$2 ;;
  *) fail "$usage" ;;
esac
[ -n "$root" ] || [ "$(id -u)" = 0 ] || fail "run it with sudo"
umask 022
if [ "${1:-}" = --uninstall ]; then
  uninstall
  exit
fi
install_program "$runtime"
install_service
cat <<END
Installed; it starts at boot. Next:
  1. Copy your site to $state_directory/site, and camera.yaml to $settings_directory.
  2. Edit $settings_directory/pilotage.yaml.
  3. sudo chown -R pilotage: $state_directory && sudo -u pilotage pilotage doctor
  4. sudo systemctl start pilotage
END
