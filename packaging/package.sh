#!/bin/bash
# Makes a package of a tree whose usr/ stage.sh has laid out, and changes the tree to the distribution's ways.
# Usage: MAINTAINER='NAME <ADDRESS>' package.sh deb|rpm VERSION TREE NOTICES DIST
set -euo pipefail
umask 022
format=$1 version=$2 tree=$(realpath "$3") notices=$4 dist=$(realpath "$5")
here=$(realpath packaging)
readonly DOC=usr/share/doc/omptarget-rs

# Packages of one commit have the same date.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH LC_ALL=C

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

make_deb() {
  # Debian keeps these in other folders.
  mv usr/share/zsh/{site-functions,vendor-completions}
  mkdir -p usr/share/modules/modulefiles
  ln -s ../../modulefiles/omptarget usr/share/modules/modulefiles/omptarget
  local multiarch
  multiarch=usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)
  mkdir "$multiarch"
  mv usr/lib/pkgconfig "$multiarch"
  sed -i 's|.{pcfiledir}/../../|/usr/|; s|.{pcfiledir}/../|/usr/lib/|' "$multiarch"/pkgconfig/*
  find usr/lib -name '*.so*' -type f -exec chmod 644 {} +

  mkdir "$scratch/debian" DEBIAN
  {
    printf 'Source: omptarget-rs\nMaintainer: %s\n' "$MAINTAINER"
    cat "$here/deb/control"
    sed 's/^$/./; s/^/ /' "$here/description"
  } >"$scratch/debian/control"
  printf 'omptarget-rs (%s) unstable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' \
    "$version" "$version" "$MAINTAINER" "$(date -uRd "@$SOURCE_DATE_EPOCH")" >"$scratch/debian/changelog"
  gzip -9n <"$scratch/debian/changelog" >$DOC/changelog.gz
  sed -n '/LLVM Exceptions/,$p' $DOC/LICENSE | cat "$here/deb/copyright" - >$DOC/copyright
  rm $DOC/LICENSE
  install -Dm 644 "$here/deb/lintian-overrides" usr/share/lintian/overrides/omptarget-rs
  install "$here/before-removal" DEBIAN/prerm
  find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums

  cd "$scratch"
  # The aliases need only the core, which is in this package.
  find "$tree"/usr/{bin,lib/omptarget} -maxdepth 1 -type f -exec dpkg-shlibdeps --warnings=0 {} +
  dpkg-gencontrol -P"$tree"
  dpkg-deb -z1 --root-owner-group --build "$tree" "$dist"
}

make_rpm() {
  mkdir -p usr/share/licenses/omptarget-rs
  mv $DOC/{LICENSE,NOTICE-*} usr/share/licenses/omptarget-rs
  cp "$here"/{description,before-removal} "$scratch"
  ln -s "$tree" "$scratch/tree"
  rpmbuild -bb --quiet --define "_topdir $scratch" --define "_sourcedir $scratch" --define "_dbpath $scratch/database" \
    --define "project_version $version" --define "packager ${MAINTAINER//%/%%}" \
    --define "release_day $(date -ud "@$SOURCE_DATE_EPOCH" '+%a %b %d %Y')" "$here/rpm/omptarget-rs.spec"
  cp -v "$scratch"/RPMS/*/*.rpm "$here"/rpm/*.rpmlintrc "$dist"
}

install -m 644 "$notices"/* "$tree/$DOC"
cd "$tree"
gzip -9n usr/share/man/man1/*
find usr/bin usr/lib*/omptarget -type f -executable -exec strip --strip-unneeded --remove-section=.comment {} +
"make_$format"
