#!/usr/bin/env bash
# dist.sh build DIR   writes the archives, the .deb packages and SHA256SUMS to DIR
# dist.sh version     prints the version: $VERSION, else from the latest tag such as v1.2.3
# dist.sh commit      prints the commit
set -euo pipefail
shopt -s nullglob
umask 022

root=$(cd "$(dirname "$0")/.." && pwd)
name=amqp-supervisor
commit=$(git -C "$root" rev-parse --short=12 HEAD 2>/dev/null || echo unknown)
version=${VERSION:-$(git -C "$root" describe --tags --match 'v[0-9]*' 2>/dev/null || echo "0.0.0+g$commit")}
# Commits after a tag must not read as a pre-release of it.
version=$(sed -E 's/^v//; s/-([0-9]+)-(g[0-9a-f]+)$/+\1.\2/' <<<"$version")

archive() {
  local os=$1 arch=$2 folder=${name}_${version}_$1_$2
  mkdir "$work/$folder"
  (cd "$root" && CGO_ENABLED=0 GOOS=$os GOARCH=$arch "$go" build -trimpath -o "$work/$folder/supervisor" \
    -ldflags "-s -w -X main.version=$version -X main.commit=$commit" ./cmd/supervisor)
  cp -R "$root"/{*.md,docs,configs,deploy/prometheus/alerts.yaml,deploy/grafana/dashboard.json} "$work/$folder"
  tar -C "$work" --owner=0 --group=0 --numeric-owner -czf "$out/$folder.tar.gz" "$folder"
}

package() {
  local arch=$1 tree=$work/deb-$1 built=$work/${name}_${version}_linux_$1 from=$root/deploy/deb
  mkdir -p "$tree"/{DEBIAN,etc/$name,usr/bin,lib/systemd/system,usr/share/doc/$name}
  install -m 755 "$built/supervisor" "$tree/usr/bin"
  install -m 644 "$from/$name.service" "$tree/lib/systemd/system"
  install -m 644 "$from/supervisor.yaml" "$tree/etc/$name"
  install -m 600 "$from/environment" "$tree/etc/$name"
  cp -R "$built"/{*.md,docs,configs,alerts.yaml,dashboard.json} "$tree/usr/share/doc/$name"
  install -m 755 "$from"/DEBIAN/{postinst,prerm,postrm} "$tree/DEBIAN"
  install -m 644 "$from"/DEBIAN/{control,conffiles} "$tree/DEBIAN"
  # To dpkg, it is ~ that marks a pre-release.
  printf 'Version: %s\nArchitecture: %s\nInstalled-Size: %s\n' \
    "$(tr - '~' <<<"$version")" "$arch" "$(du -sk "$tree" | cut -f1)" >>"$tree/DEBIAN/control"
  "$dpkg_deb" --root-owner-group -Zgzip --build "$tree" "$out/${name}_${version}_$arch.deb" >/dev/null
}

build() {
  if ! [[ $version =~ ^[0-9][0-9A-Za-z.+-]*$ ]]; then
    echo "dist.sh: \"$version\" is not a version; write one such as 1.2.3" >&2 && exit 2
  fi
  go=$("$root/scripts/tool.sh" go)
  dpkg_deb=$("$root/scripts/tool.sh" dpkg-deb)
  mkdir -p "$1"
  out=$(cd "$1" && pwd) work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  rm -f "$out/$name"_*.{tar.gz,deb} "$out/SHA256SUMS"
  for arch in amd64 arm64; do
    echo "Building $version for $arch" >&2
    archive linux $arch
    archive darwin $arch
    package $arch
  done
  cd "$out"
  sha256sum "$name"_*.{tar.gz,deb} | tee SHA256SUMS
}

case ${1:-} in
build) build "${2:?usage: dist.sh build DIR}" ;;
version) echo "$version" ;;
commit) echo "$commit" ;;
*) echo "usage: dist.sh build DIR | version | commit" >&2 && exit 2 ;;
esac
