#!/bin/sh
# Checks the built runtime as a file: its names, exports, dependencies and size. Usage: library.sh FOLDER
set -eu
folder=$1
core=$folder/libomptarget.so
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
fail() {
  echo "$core: $*" >&2
  exit 1
}

for suffix in 15 16 17 18.1 19.1 20.1 21.1 22.1 23.1; do
  [ "$(realpath -e "$core.$suffix")" = "$(realpath "$core")" ] || fail "libomptarget.so.$suffix is another file"
done

nm -D --defined-only --format=just-symbols "$core" | grep -Evx 'VERS1\.0|VERSION|omp_get_[a-z_]*@VERSION' >"$scratch/defined"
while read -r name; do
  grep -qx "$name@@VERS1.0" "$scratch/defined" || fail "$name is not exported at VERS1.0"
done <"$(dirname "$0")/exports.txt"
if grep -Ev '^(__tgt_|__kmpc_|__llvm|llvm|omp|tgt_)[A-Za-z0-9_]*@@VERS1\.0$' "$scratch/defined"; then
  fail "those symbols are not meant to be exported"
fi

echo '#include "omptarget.h"' | cc -E -P -DTGT_DECLARE_ENTRY_POINTS -I"$(dirname "$0")/../../ffi" - >"$scratch/header"
sed 's/@.*//' "$scratch/defined" | while read -r name; do
  grep -qw "$name" "$scratch/header" || fail "ffi/omptarget.h does not declare $name"
done

if ldd "$core" "$folder/libomptarget.rtl.x86_64.so" | grep -E 'libLLVM|libstdc\+\+|libomp\.'; then
  fail "it must not need those libraries"
fi

strip -o "$scratch/stripped" "$core"
bytes=$(wc -c <"$scratch/stripped")
[ "$bytes" -lt 2000000 ] || fail "$bytes bytes when stripped, and the limit is 2 MB"
echo "$core: $(wc -l <"$scratch/defined") exports at VERS1.0, $bytes bytes when stripped"
