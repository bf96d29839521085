#!/bin/sh
# Lays out an installation in an empty folder. No file names the folder, so the whole can be moved.
# Usage: LIBDIR=lib|lib64 stage.sh FOLDER VERSION BUILD PRODUCT...   (each product is named from BUILD)
set -eu
folder=$1 version=$2 build=$3
shift 3
umask 022

fail() {
  echo "error: $*" >&2
  exit 1
}

copy() {
  mkdir -p "$(dirname "$folder/$2")"
  cp -RP "$1" "$folder/$2"
}

fill_in() {
  copy "packaging/$1.in" "$2"
  sed -i "s/@VERSION@/$version/g; s/@LIBDIR@/$LIBDIR/g" "$folder/$2"
}

case $LIBDIR in
  lib | lib64) ;;
  *) fail "LIBDIR is '$LIBDIR', and must be lib or lib64: the command looks only in those folders of PREFIX" ;;
esac

for product; do
  [ -e "$build/$product" ] || fail "$build/$product is not built: run make first, as a user who has cargo on PATH"
  case $product in
    # Out of the loader's sight, so that installing changes no program.
    lib/*) copy "$build/$product" "$LIBDIR/omptarget/${product#lib/}" ;;
    *) copy "$build/$product" "$product" ;;
  esac
done

copy ffi/omptarget_plugin.h include/omptarget_plugin.h
fill_in omptarget.pc "$LIBDIR/pkgconfig/omptarget.pc"
copy packaging/cmake/omptarget-config.cmake "$LIBDIR/cmake/omptarget/omptarget-config.cmake"
fill_in cmake/omptarget-config-version.cmake "$LIBDIR/cmake/omptarget/omptarget-config-version.cmake"
fill_in modulefile "share/modulefiles/omptarget/$version"
for document in LICENSE README.md docs; do
  copy $document share/doc/omptarget-rs/$document
done
chmod -R u=rwX,go=rX "$folder"
