#!/usr/bin/env bash
# demo.sh SEEDFEED PHOTO_DIR: one job, four ways, one digest.
set -euo pipefail
seedfeed=$1
work=$(mktemp -d)
running=
trap '[[ -z $running ]] || kill "$running" 2>/dev/null; rm -rf "$work"' EXIT
ln -s "$2" "$work/photos"
[[ -d $2 ]] || { echo "$2 is not a folder" >&2; exit 1; }
cat >"$work/job.json" <<'JSON'
{
  "source": {
    "image_folder": {"root": "photos"},
    "transform": [{"random_resized_crop": {"size": [224]}}, {"random_horizontal_flip": {}}]
  },
  "sampler": {"shuffle": {}},
  "batch_size": 32
}
JSON

# Enough epochs that there is time to interrupt a run.
samples=$("$seedfeed" run "$work/job.json" | awk '/samples in/ {print $1}')
run=("$seedfeed" run "$work/job.json" --epochs $(((3999 + samples) / samples)))
digests=()

show() {
  digests+=("$(tail -n 1 "$work/out")")
  printf '%-44s %s   %s\n' "$1" "${digests[-1]}" "$(grep -o '[0-9]* samples/s' "$work/out")"
}

# Starts a run, and returns when it has checkpointed its first batch.
start() {
  rm -f "$work/state"
  "${run[@]}" --workers "$1" --state "$work/state" >"$work/out" 2>"$work/log" &
  running=$!
  until [[ -e $work/state ]]; do
    kill -0 "$running"
    sleep 0.01
  done
}

first_child() { cut -d' ' -f1 "/proc/$1/task/$1/children"; }

echo
"${run[@]}" --workers 1 >"$work/out"
show "1 worker"
"${run[@]}" --workers 4 >"$work/out"
show "4 workers"

start 2
kill -KILL "$(first_child "$(first_child "$running")")"
wait "$running"
grep -q 'replacing worker' "$work/log"
show "2 workers, one of them killed"

start 1
kill -TERM "$running"
wait "$running" && { echo "the run ended before it could be stopped" >&2; exit 1; }
running=
"${run[@]}" --workers 3 --state "$work/state" >"$work/out"
show "stopped at $(grep -o 'epoch.*' "$work/out"), resumed"

[[ $(printf '%s\n' "${digests[@]}" | sort -u | wc -l) == 1 ]] || { echo "The digests differ." >&2; exit 1; }
echo "The digests are equal: every run saw the same bytes in the same order."
