#!/bin/sh
# Makes sure that the named programs are there: installs them with apt where it can, and
# otherwise says what to install.
set -eu

has() {
  case $1 in
    java) java -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' ;;
    venv) "${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null ;;
    chromium) command -v chromium || command -v chromium-browser || command -v google-chrome ;;
    *) command -v "$1" ;;
  esac >/dev/null
}

# Installing Debian's package would also start a Prometheus server, so take the one file from it.
unpack_promtool() (
  target=$PWD/.venv/bin
  cd "$(mktemp -d)"
  { apt-get download promtool || apt-get download prometheus; } >/dev/null 2>&1 &&
    dpkg -x ./*.deb . && cp usr/bin/promtool "$target"
)

apt_packages='' brew_packages='' missing=''
for program in "$@"; do
  has "$program" && continue
  case $program in
    java) apt=openjdk-17-jre-headless brew=openjdk@17 ;;
    mvn) apt=maven brew=maven ;;
    redis-server) apt=redis-server brew=redis ;;
    promtool) apt='' brew=prometheus ;;
    venv) apt=python3-venv brew=python ;;
    ps) apt=procps brew='' ;;
    *) apt=$program brew=$program ;;
  esac
  missing="$missing $program" apt_packages="$apt_packages $apt" brew_packages="$brew_packages $brew"
done
[ -n "$missing" ] || exit 0

as_root=''
[ "$(id -u)" = 0 ] || as_root='sudo -n'
if command -v apt-get >/dev/null && $as_root true 2>/dev/null; then
  echo "Installing:$missing"
  # shellcheck disable=SC2086
  if $as_root apt-get update -qq && $as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends $apt_packages >/dev/null; then
    case $missing in *promtool*) unpack_promtool || true ;; esac
    still=''
    for program in $missing; do has "$program" || still="$still $program"; done
    missing=$still
  fi
fi
[ -n "$missing" ] || exit 0
case $missing in *promtool*) apt_packages="$apt_packages prometheus" ;; esac
cat >&2 <<EOF
Missing:$missing (Java must be 17 or newer). Install, then run this again:
  Debian, Ubuntu:  sudo apt-get install$apt_packages
  macOS:           brew install$brew_packages
EOF
exit 1
