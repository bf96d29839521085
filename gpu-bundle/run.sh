#!/bin/bash
# Runs the benchmark and the tests on this machine's GPU, and writes a report. It needs NVIDIA's driver or ROCm, and of
# the system only bash, coreutils, tar, grep and awk.
set -u

usage() {
  cat <<END
usage: bash run.sh [--managed] [--run-ahead] [--quick] [--jobs N] [--seconds N] [REPORT]
  --managed    also run the tests that need managed or unified memory
  --run-ahead  run the tests with LIBOMPTARGET_RUN_AHEAD=1; the benchmark always times both ways
  --quick      run each benchmark once and briefly: the figures then mean little
  --jobs N     tests at a time (default 4; 1 for a GPU in exclusive mode)
  --seconds N  start nothing after this long (default 420)
  REPORT       the file to write (default gpu-report.md)
END
  exit "$1"
}

report=gpu-report.md managed='' tests_run_ahead=0 jobs=4 seconds=420 rounds=3 divisor=1
while (($#)); do
  case $1 in
    --managed) managed=yes ;;
    --run-ahead) tests_run_ahead=1 ;;
    --quick) rounds=1 divisor=50 ;;
    --jobs) jobs=${2-} && shift ;;
    --seconds) seconds=${2-} && shift ;;
    -h | --help) usage 0 ;;
    -*) usage 2 >&2 ;;
    *) report=$1 ;;
  esac
  shift
done
[[ $jobs =~ ^[1-9][0-9]*$ && $seconds =~ ^[1-9][0-9]*$ ]] || usage 2 >&2
: >"$report" || exit 2

bundle=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d) || exit 2
trap 'rm -rf "$work"' EXIT
# The longest that one program may take.
limit=45

say() { printf '%s\n' "$@" | tee -a "$report"; }
give_up() { say "" "**Stopped:** $1" && exit 2; }

# The caller's settings would change what the programs see.
for name in $(compgen -e | grep -E '^(OMP_|OMPX_|KMP_|OMPTARGET_|LIBOMPTARGET_|OFFLOAD_)'); do unset "$name"; done
export OMP_TARGET_OFFLOAD=mandatory
ulimit -c 0

# ---- Unpacking. The bundle may have travelled without its links and permissions. ----

cp -r "$bundle/lib" "$bundle/system" "$work" && chmod -R u+rwx "$work" || exit 2
own_loader=("$work/system/ld.so" --library-path)
unpack() { "${own_loader[@]}" "$work/system" "$work/system/xz" -dc -T0 "$bundle/$1" | tar -x -C "$work"; }
{ unpack programs.tar.xz && unpack llvm-22.tar.xz; } || give_up "the archives cannot be unpacked in $work. Set TMPDIR."

# Sets `command` to what starts a program on a runtime. The bundle's C library serves where the machine's is older.
oldest_libc=$(printf '%s\n' "$(getconf GNU_LIBC_VERSION 2>/dev/null)" "$(<"$bundle/system/version")" | sort -V | head -n 1)
command_for() {
  local path=$work/$1:$work/common${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  command=(timeout -k 2 "$limit")
  if [[ $oldest_libc == "$(<"$bundle/system/version")" ]]; then
    command+=(env "LD_LIBRARY_PATH=$path")
  else
    command+=("${own_loader[@]}" "$work/system:$path")
  fi
}

built_for=$(<"$bundle/architecture")
if [[ $built_for == gfx* ]]; then
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${ROCM_PATH:-/opt/rocm}/lib
  # ROCr needs the machine's C++ library, which may be newer than the bundle's.
  [[ $oldest_libc == "$(<"$bundle/system/version")" ]] && rm "$work"/common/lib{stdc++.so.6,gcc_s.so.1}
fi

while read -r name; do ln -s libomptarget.so "$work/lib/$name"; done <"$work/lib/names"
command_for lib
facts=$("${command[@]}" "$work/raw" describe 2>&1) || give_up "the driver does not start: $facts"
{ read -r driver && read -r version && read -r gpus && read -r gpu && read -r architecture; } <<<"$facts"
# LLVM opens the name without a version.
ln -s "$(realpath "$driver")" "$work/llvm-22/$(basename "$driver" .1)"

say "# omptarget-rs on $gpu" "" "$gpus GPU(s), $architecture, $version, $(nproc) cores, $(uname -sr)." \
  "Bundle: $(<"$bundle/version")."
[[ $architecture == "$built_for" ]] || give_up "the programs are built for $built_for."

# Without persistence mode, each program would otherwise wake the GPU anew.
exec 3> >(limit=$((seconds + 60)) && command_for lib && "${command[@]}" "$work/raw" hold)

# ---- The benchmark ----

# Prints the median nanoseconds per operation of: RUNTIME PROGRAM WORKLOAD COUNT [ARGUMENT].
measure() {
  local runtime=$1 program=$2 figures=() figure began round
  shift 2
  command_for "$runtime"
  for ((round = 0; round < rounds; round++)); do
    # The tests get at least half of the time.
    ((SECONDS < seconds / 2)) || break
    began=$(date +%s%N)
    figure=$("${command[@]}" "$work/$program" "$@" 2>>"$work/benchmark.log" </dev/null) || {
      echo "$program $* on $runtime: status $? (124 is out of time)" >>"$work/benchmark.log"
      echo failed && return
    }
    [[ $1 == startup ]] && figure=$(($(date +%s%N) - began))
    figures+=("$figure")
  done
  printf '%s\n' "${figures[@]:-late}" | sort -g | awk '{ all[NR] = $0 } END { print all[int((NR + 1) / 2)] }'
}

microseconds() { awk -v n="$1" 'BEGIN { if (n + 0 > 0) printf "%.2f", n / 1000; else printf "%s", n }'; }
ratio() { awk -v a="$1" -v b="$2" 'BEGIN { if (a + 0 > 0 && b + 0 > 0) printf "%.2f", a / b; else printf "-" }'; }
verdict() { awk -v r="$1" "BEGIN { if (r == \"-\") print \"not measured\"; else if (r $2) print \"met\"; else print \"missed\" }"; }

say "" "## Benchmark" "" "Microseconds per operation, the median of up to $rounds run(s). \"late\": left out for time." "" \
  "| Workload | Ours | LLVM 22 | Speed-up | Ours, built by Clang 19 | Raw driver |" "|---|--:|--:|--:|--:|--:|"
benchmark_failed=''
add_row() {
  say "| $1 | $(microseconds "$ours") | $(microseconds "$llvm") | $(ratio "$llvm" "$ours") | $(microseconds "$older") | $(microseconds "$raw") |"
  [[ $ours == failed || $older == failed ]] && benchmark_failed=yes
}

# Times the workload again, beside LLVM's last figure and the raw figure given. The time ends when the last kernel has.
# Kernels follow each other several times as fast, so there are more of them.
time_run_ahead() {
  raw=$1
  ours=$(LIBOMPTARGET_RUN_AHEAD=1 measure lib overhead-22 "$workload" $((5 * count)))
  older=$(LIBOMPTARGET_RUN_AHEAD=1 measure lib overhead-19 "$workload" $((5 * count)))
  add_row "$workload, run-ahead"
}

for entry in launch:20000 roundtrip:5000 startup:1 resident:20000 bulk:4 halo:100 mapper:2 objects:5000 alloc:20000 threads:500; do
  workload=${entry%:*} count=$(((${entry#*:} + divisor - 1) / divisor)) raw=-
  ours=$(measure lib overhead-22 "$workload" "$count")
  llvm=$(measure llvm-22 overhead-22 "$workload" "$count")
  older=$(measure lib overhead-19 "$workload" "$count")
  [[ $workload =~ ^(startup|launch|roundtrip|bulk)$ ]] && raw=$(measure lib raw "$workload" "$count" "$work/raw.image")
  add_row "$workload"
  case $workload in
    launch)
      over_raw=$(ratio "$ours" "$raw")
      time_run_ahead "$(measure lib raw launch-async $((5 * count)) "$work/raw.image")"
      ahead_over_raw=$(ratio "$ours" "$raw") ahead_over_llvm=$(ratio "$llvm" "$ours")
      ;;
    resident) time_run_ahead - ;;
    roundtrip) over_llvm=$(ratio "$llvm" "$ours") ;;
    bulk) say "| bulk, pinned | - | - | - | - | $(microseconds "$(measure lib raw bulk-pinned "$count" "$work/raw.image")") |" ;;
  esac
done
say "" "- An empty launch takes $over_raw times the raw driver's. The goal, at most 1.1: $(verdict "$over_raw" '<= 1.1')." \
  "- A small round trip is $over_llvm times as fast as LLVM 22's. The goal, at least 3: $(verdict "$over_llvm" '>= 3')." \
  "- With run-ahead, a launch takes $ahead_over_raw times the raw driver's asynchronous one. The goal, at most 1.15: $(verdict "$ahead_over_raw" '<= 1.15')." \
  "- With run-ahead, a launch is $ahead_over_llvm times as fast as LLVM 22's. The goal, at least 3: $(verdict "$ahead_over_llvm" '>= 3')."
[[ -s $work/benchmark.log ]] && say "" "$(head -n 40 "$work/benchmark.log" | awk '{ print "    " $0 }')"

# ---- The tests ----

# Whether the file has, for each pattern, a line with all the parts that " && " joins.
has_lines() {
  local file=$1 pattern lines
  shift
  for pattern; do
    lines=$(<"$file")
    while [[ $pattern == *' && '* ]]; do
      lines=$(grep -aP -- "${pattern%% && *}" <<<"$lines")
      pattern=${pattern#* && }
    done
    grep -aqP -- "$pattern" <<<"$lines" || return 1
  done
}

# The variables are those that the generated list sets before each call of `test_case`.
title='' needs='' status=0 settings=() words=() patterns=()
run_case() {
  local log=$work/results/$1.log verdict=passed got
  command_for lib
  (cd "$work" && env "LIBOMPTARGET_RUN_AHEAD=$tests_run_ahead" "${settings[@]}" "${command[@]}" "${words[@]}"; exit) >"$log" 2>&1 </dev/null
  got=$?
  if ((got == 77)); then
    verdict=skipped
  elif ((got != status)) || ! has_lines "$log" "${patterns[@]}"; then
    verdict=failed
    [[ $needs == *lasting-driver* ]] && verdict=skipped title+=" (not counted: it needs a driver that outlasts all destructors)"
    { printf '\n### %s\n\nStatus %s, expected %s.\n\n' "$title" "$got" "$status" && tail -n 15 "$log" | awk '{ print "    " $0 }'; } >"$work/results/$1.failure"
  fi
  echo "$verdict" >>"$work/verdicts"
}

number=1000
test_case() {
  if [[ ($needs == *unified* && -z $managed) || ($needs == *devices* && $gpus -lt 2) ]]; then
    echo skipped >>"$work/verdicts"
  elif ((SECONDS >= seconds)); then
    echo late >>"$work/verdicts"
  else
    while (($(jobs -rp | wc -l) >= jobs)); do wait -n; done
    number=$((number + 1))
    run_case "$number" 3>&- &
  fi
}

mkdir "$work/results"
# shellcheck source=/dev/null
(source "$work/cases.sh" && wait)
exec 3>&-

tally() { grep -cx "$1" "$work/verdicts"; }
say "" "## Tests" "" "$(tally passed) passed, $(tally failed) failed, $(tally skipped) skipped, $(tally late) left out for time."
cat "$work"/results/*.failure 2>/dev/null | tee -a "$report"
say "" "It took $SECONDS seconds."
[[ -z $benchmark_failed && $(tally failed) == 0 && $(tally late) == 0 && $(tally passed) != 0 ]]
