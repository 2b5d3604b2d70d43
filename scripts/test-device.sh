#!/usr/bin/env bash
# Usage: test-device.sh [FOLDER [MODEL]]
#
# Tests and times the card with the programs in FOLDER, a build or a bundle; by default the folder
# of this script. STEPS picks some of the steps, JOBS is how many programs run at once, and LOGS
# keeps each one's output. It needs only bash and coreutils.
set -uo pipefail
shopt -s nullglob

folder=$(realpath "${1:-$(dirname "$0")}") model=${2-}
steps=${STEPS:-suite check memcheck racecheck bench}
jobs=${JOBS:-$(($(nproc) < 8 ? $(nproc) : 8))}
export WEIR_TEST_DEVICE=${WEIR_TEST_DEVICE:-cuda}
sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer)
libraries=$folder/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
op_tests=()
for program in "$folder"/tests/test_card_*; do
    [[ $program == *_placement ]] || op_tests+=("$program")
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export XDG_CACHE_HOME=$work/cache HF_HOME=${HF_HOME:-${XDG_CACHE_HOME:-${HOME-}/.cache}/huggingface}
logs=${LOGS:-$work}
mkdir -p "$logs"
: >"$work/counts"

count() { # PASSED FAILED SKIPPED TEXT
    echo "$1 $2 $3" >>"$work/counts"
    echo "$4"
}

# Counts each cmocka test in the output, or else the command as one.
run() { # NAME SECONDS COMMAND...
    local name=$1 limit=$2 log=$logs/${1//[ \/]/-}.log start=$SECONDS
    local status=0 begun=0 passed=0 skipped=0 line notes=
    shift 2
    timeout --kill-after=5 "$limit" env LD_LIBRARY_PATH="$libraries" "$@" >"$log" 2>&1 || status=$?
    ((status != 124)) || echo "stopped after $limit seconds" >>"$log"
    while IFS= read -r line; do
        case $line in
        '[ RUN      ]'*) begun=$((begun + 1)) ;;
        '[       OK ]'*) passed=$((passed + 1)) ;;
        'skipped: '*) skipped=$((skipped + 1)) notes+=$'\n'"    $line" ;;
        esac
    done <"$log"
    ((begun || status)) || begun=1 passed=1
    local failed=$((begun - passed - skipped))
    ((failed || !status)) || failed=1
    if ((failed)); then
        count $passed $failed $skipped "FAILED $name"$'\n'"$(tail -n 40 "$log")"
    else
        [[ $name != bench* ]] || notes=$'\n'$(<"$log")
        count $passed 0 $skipped "ok     $name ($((SECONDS - start)) s)$notes"
    fi
    return $((failed > 0))
}

start() { # as run, beside the others
    while (($(jobs -pr | wc -l) >= jobs)); do
        wait -n
    done
    run "$@" &
}

suite() {
    for program in "$folder"/tests/test_card_*; do
        start "${program##*/}" 120 "$program"
    done
}

check() {
    local models=$folder/tests/fixtures/models path name precision
    for path in "$models"/*/{config.json,gguf}; do
        path=${path%/config.json}
        name=${path#"$models"/}
        for precision in fast f32; do
            start "check $name $precision" 60 "$folder/weir" check "$path" --threads 2 \
                --ids "$models/${name%/gguf}/ids.json" --precision $precision \
                --device "$WEIR_TEST_DEVICE"
        done
    done
}

# Some tests mean a call to fail, so only the kernels' errors count.
sanitize() { # TOOL
    local tool=(--tool "$1" --report-api-errors no --error-exitcode 1) program
    if [[ -z $sanitizer ]]; then
        count 0 0 1 "skipped $1: compute-sanitizer is not installed"
    elif [[ $(probe "$sanitizer" 2>&1) == *'Device not supported'* ]]; then
        count 0 0 1 "skipped $1: compute-sanitizer does not support this device"
    else
        for program in "${op_tests[@]}"; do
            start "$1 ${program##*/}" 120 "$sanitizer" "${tool[@]}" "$program" '*' '*_at_real_widths'
        done
    fi
}

bench() {
    wait
    for program in "$folder"/tests/bench_card_*; do
        run "${program##*/}" 60 "$program"
    done
    [[ -z $model ]] || run "bench of the model" 600 "$folder/weir" bench "$model" \
        --device "$WEIR_TEST_DEVICE"
}

probe() { # [WRAPPER]
    timeout 60 env LD_LIBRARY_PATH="$libraries" "$@" "$folder/tests/test_card_memory" 'buffers_*'
}

if ! reason=$(probe 2>&1); then
    count 0 1 0 "FAILED to use the device $WEIR_TEST_DEVICE"$'\n'"$reason"
    steps=
fi
for step in $steps; do
    case $step in
    suite | check | bench) $step ;;
    memcheck | racecheck) sanitize "$step" ;;
    *) count 0 1 0 "FAILED: there is no step $step" ;;
    esac
done
wait

passed=0 failed=0 skipped=0
while read -r p f s; do
    passed=$((passed + p)) failed=$((failed + f)) skipped=$((skipped + s))
done <"$work/counts"
echo "$SECONDS seconds"
echo "$passed passed, $failed failed, $skipped skipped"
((passed > 0 && failed == 0))
