#!/bin/bash
# Copies an installation to $DESTDIR$PREFIX, or removes the one that is there.
# Usage: install.sh install VERSION BUILD PRODUCT...  |  install.sh uninstall
set -euo pipefail
umask 022

# Every file that was installed, and with a final slash every folder that was made for them.
readonly LIST=share/omptarget/installed-files

fail() {
  echo "error: $*" >&2
  exit 1
}

# Not every shell expands the tilde in NAME=~/folder.
with_home() {
  case $1 in
    \~ | \~/*) echo "$HOME${1#\~}" ;;
    *) echo "$1" ;;
  esac
}

# Reads entries of the list. A folder stays if it holds anything else.
remove() {
  local entry
  LC_ALL=C sort -r | while read -r entry; do
    case $entry in
      ./) rmdir --ignore-fail-on-non-empty -- "$root" ;;
      */) [ ! -d "$root/$entry" ] || rmdir --ignore-fail-on-non-empty -- "$root/$entry" ;;
      *) rm -f -- "$root/$entry" ;;
    esac
  done
}

install_files() {
  case $prefix in
    *[:\;\$]*) fail "PREFIX is '$prefix', and the loader cannot use a path with ':', ';' or '\$' in it" ;;
  esac
  scratch=$(mktemp -d)
  trap 'rm -r "$scratch"' EXIT
  local stage=$scratch/stage old=$scratch/old new=$scratch/new entry
  packaging/stage.sh "$stage" "$@"
  install -D -m 644 /dev/null "$stage/$LIST"

  if [ -e "$root/$LIST" ]; then cp "$root/$LIST" "$old"; else touch "$old"; fi
  (cd "$stage" && find . -type d -printf '%p/\n' -o -print) | while read -r entry; do
    if [[ $entry != */ || ! -d $root/$entry ]] || grep -qxF "$entry" "$old"; then echo "$entry"; fi
  done >"$new"

  # The list comes first, so that an installation that fails halfway can be removed.
  mkdir -p -- "$root/${LIST%/*}" || fail "cannot install in $root: use sudo, or name another PREFIX"
  sort -u "$old" "$new" >"$root/$LIST"
  grep -vxF "./$LIST" "$new" | while read -r entry; do
    case $entry in
      */) mkdir -p -- "$root/$entry" ;;
      # A new file, so that a program that is running keeps the old one.
      *) cp -PT --remove-destination -- "$stage/$entry" "$root/$entry" ;;
    esac
  done
  comm -23 <(sort "$old") <(sort "$new") | remove
  sort "$new" >"$root/$LIST"
  echo "Installed omptarget-rs $1 in $root"
}

uninstall_files() {
  [ -e "$root/$LIST" ] || fail "make install has put nothing in $root: give the same PREFIX and DESTDIR as then"
  [ -w "$root/$LIST" ] || fail "cannot remove the installation in $root: use sudo"
  if [ -z "$DESTDIR" ] && "$root/bin/omptarget" system status >/dev/null 2>&1; then
    "$root/bin/omptarget" system off
  fi
  # The list goes last, so that a removal that fails halfway can be repeated.
  grep -v '/$' "$root/$LIST" | grep -vxF "./$LIST" | remove
  local rest
  rest=$(grep '/$' "$root/$LIST"; echo "./$LIST")
  remove <<<"$rest"
  echo "Removed omptarget-rs from $root"
}

[ -n "$PREFIX" ] || fail "PREFIX is empty: name a folder, such as /usr/local"
prefix=$(with_home "$PREFIX")
root=$(realpath -ms -- "${DESTDIR:+$(with_home "$DESTDIR")/}$prefix")
"$1_files" "${@:2}"
