#!/usr/bin/env bash
# Prints the path of a program that the tests or the release build need, and installs it first if it is missing:
# from conda-forge where micromamba is present, else with the system's package manager.
# For a library, it prints the path of an interpreter that can load it.
#
# RABBITMQ_VERSION picks the broker: a conda-forge version such as 3.13.7, or "system".
set -euo pipefail

tool=${1:?usage: tool.sh PROGRAM}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/amqp-supervisor
conda='' apt='' dnf='' brew='' module='' unpack='' beside='' pinned='' interpreters='' loads=()

case $tool in
rabbitmq-server)
  version=${RABBITMQ_VERSION:-4.2.5} apt=rabbitmq-server dnf=rabbitmq-server brew=rabbitmq
  if [ "$version" != system ]; then conda=rabbitmq-server=$version pinned=${RABBITMQ_VERSION:-}; fi
  # Packages put a wrapper in /usr/sbin that switches to the service's user and data.
  PATH=/usr/lib/rabbitmq/bin:$PATH:/opt/homebrew/sbin:/usr/local/sbin
  ;;
go) conda=go-nocgo=1.26 dnf=golang brew=go ;;
python3) conda=python=3.12 apt=python3 dnf=python3 brew=python ;;
node | npm) conda=nodejs=22 apt='nodejs npm' dnf='nodejs npm' brew=node ;;
php-fpm)
  # The rest of PHP has no service, and is installed as usual.
  unpack=php-fpm beside='php-cli php-sqlite3 libacl1 libapparmor1 libsystemd0' dnf='php-fpm php-pdo' brew=php
  PATH=$PATH:/usr/sbin:/opt/homebrew/sbin:/usr/local/sbin
  ;;
php-amqplib) apt='php-cli php-amqplib' dnf='php-cli php-amqplib' interpreters=php loads=(-r 'require "PhpAmqpLib/autoload.php";') ;;
python3-celery) apt=python3-celery dnf=python3-celery interpreters='/usr/bin/python3 python3' loads=(-c 'import celery') ;;
nginx) unpack=nginx dnf=nginx brew=nginx PATH=$PATH:/usr/sbin ;;
chromium) apt=chromium dnf=chromium brew=chromium ;;
golangci-lint) conda=golangci-lint=2.12.2 module=github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2 ;;
helm) conda=kubernetes-helm=4.2.0 module=helm.sh/helm/v4/cmd/helm@v4.2.0 ;;
promtool) unpack='prometheus promtool' brew=prometheus ;;
docker-compose) conda=docker-compose=5.5.1 brew=docker-compose ;;
kube-apiserver) conda=kubernetes-server=1.34.3 ;;
etcd) conda=etcd=3.4.16 unpack=etcd-server brew=etcd ;;
buildah) apt=buildah dnf=buildah ;;
dpkg-deb) apt=dpkg dnf=dpkg brew=dpkg ;;
systemd-analyze) apt=systemd dnf=systemd ;;
*) echo "tool.sh: $tool is not a program that this project uses" >&2 && exit 2 ;;
esac

has() { command -v "$1" >/dev/null; }
prefix=$cache/${conda:-$tool}
prefix=${prefix/=/-}
found() {
  for interpreter in $interpreters; do
    if "$interpreter" "${loads[@]}" >/dev/null 2>&1; then command -v "$interpreter" && exit; fi
  done
  if [ -z "$pinned" ] && has "$tool"; then command -v "$tool" && exit; fi
  if [ -e "$prefix/.complete" ]; then echo "$prefix/bin/$tool" && exit; fi
}
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
apt_install() { as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"; }
# Debian's php-fpm only points to a package, and a program, with PHP's version in the name.
versioned() { if [ "$1" = php-fpm ]; then apt-cache depends "$1" | awk '/Depends:/ { print $2; exit }'; else echo "$1"; fi; }
link_unpacked() {
  for program in "$prefix"/usr/{bin,sbin}/"$tool"{,[0-9]*}; do
    if [ -x "$program" ]; then mkdir "$prefix/bin" && ln -s "$program" "$prefix/bin/$tool" && return; fi
  done
  return 1
}

found
# Test packages run side by side, and may ask at the same moment.
mkdir -p "$cache"
if has flock; then exec 9>"$cache/lock" && flock 9 && found; fi

echo "Installing $tool" >&2
# shellcheck disable=SC2086 # a variable may name several packages
if [ -n "$conda" ] && has micromamba; then
  rm -rf "$prefix" && micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "$conda" && touch "$prefix/.complete"
elif [ -n "$pinned" ]; then
  echo "RABBITMQ_VERSION=$pinned needs micromamba. Install it, or unset the variable to use the system's RabbitMQ." && exit 1
elif [ -n "$module" ]; then
  GOBIN=$prefix/bin go install "$module" && touch "$prefix/.complete"
elif [ -n "$unpack" ] && has apt-get; then
  # Installing the package would start a server. Releases differ in which one has the program.
  as_root apt-get update -qq && { [ -z "$beside" ] || apt_install $beside; } && for package in $unpack; do
    rm -rf "$prefix" && mkdir "$prefix" && (cd "$prefix" && apt-get download -qq "$(versioned "$package")" && dpkg-deb -x ./*.deb .) &&
      link_unpacked && touch "$prefix/.complete" && break
  done
elif [ -n "$apt" ] && has apt-get; then
  as_root apt-get update -qq && apt_install $apt
elif [ -n "$dnf" ] && has dnf; then
  as_root dnf install -y -q $dnf
elif [ -n "$brew" ] && has brew; then
  brew install $brew
fi >&2 9>&- || true

found
echo "$tool is missing and could not be installed. Put it on PATH${apt:+ (Debian: apt-get install $apt)}${unpack:+ (Debian: look in $unpack)}${brew:+ (macOS: brew install $brew)}${conda:+, or install micromamba to get $conda from conda-forge}." >&2
exit 1
