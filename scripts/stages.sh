# shellcheck shell=bash
# Runs named stages, any number at once, and totals their tests. For scripts/test and .ci/run.

# stages_begin FOLDER: where each stage's log and counts go.
stages_begin() {
    stage_logs=$1
    stage_lanes=()
    rm -rf "$stage_logs"
    mkdir -p "$stage_logs"
    : >"$stage_logs/counts"
    # Bash would leave the stages in the background deaf to an interrupt.
    trap 'stages_stop $$; exit 130' INT TERM
}

stages_stop() {
    local child children
    children=$(ps -o pid= --ppid "$1") || true
    [ "$1" -eq $$ ] || kill -TERM "$1" 2>/dev/null || true
    for child in $children; do stages_stop "$child"; done
}

# Prints the passed, failed and skipped tests of a log, by the closing lines of pytest, Check,
# the simulator, Automake and stages_end. A stage whose log has none is one test.
stage_count() {
    awk -v status="$2" '
        /^=+ .* in [0-9.]+s .*=+\r?$/ || /^[0-9]+ passed, [0-9]+ failed/ {
            found = 1
            for (i = 2; i <= NF; i++) {
                if ($i ~ /^passed/) passed += $(i - 1)
                if ($i ~ /^(failed|error)/) failed += $(i - 1)
                if ($i ~ /^skipped/) skipped += $(i - 1)
            }
        }
        /^[0-9]+%: Checks: / { found = 1; passed += $3 - $5 - $7; failed += $5 + $7 }
        /^[0-9]+ seeds, .*: no failure$/ { found = 1; passed++ }
        /^Seed [0-9]+ fails/ { found = 1; failed++ }
        /^# SKIP: / { skipped += $3 }
        END {
            if (ENVIRON["CI"]) { failed += skipped; skipped = 0 }
            if (status != 0 && !failed) failed = 1
            if (status == 0 && !found) passed = 1
            print passed + 0, failed + 0, skipped + 0
        }' "$1"
}

# stage NAME COMMAND...: a failure is counted, and does not stop the caller.
stage() {
    local name=$1 log=$stage_logs/$1.log status passed failed skipped result=ok
    local TIMEFORMAT='%0R %0U %0S' elapsed user system
    shift
    # Not in a condition, where a function would run on after its first failed command.
    set +e
    # The outer subshell keeps lanes that end meanwhile out of the time.
    (time { (set -e; unset stage_verbose; "$@") </dev/null >"$log" 2>&1; }) 2>"$log.time"
    status=$?
    set -e
    read -r passed failed skipped < <(stage_count "$log" "$status")
    read -r elapsed user system < <(tail -n 1 "$log.time")
    echo "$name $passed $failed $skipped" >>"$stage_logs/counts"
    [ "$failed" -eq 0 ] || result=FAILED
    printf '%-6s %-18s %4d s, %4d s of CPU   tests: %d, failures: %d, skips: %d\n' "$result" \
        "$name" "$elapsed" $((user + system)) $((passed + failed + skipped)) "$failed" "$skipped"
    if [ "$failed" -eq 0 ] && [ -n "${stage_verbose:-}" ]; then
        stage_show "$name"
    elif [ "$skipped" -gt 0 ]; then
        grep '^SKIP' "$log" | sed 's/^/     | /' || true
    fi
}

# lane COMMAND...: runs stages in the background.
lane() {
    "$@" &
    stage_lanes+=($!)
}

# A lane that died is a failure, or its stages would be neither passed nor failed.
lanes_wait() {
    local lane
    for lane in "${stage_lanes[@]}"; do
        wait "$lane" || stage "lane-$lane" false
    done
    stage_lanes=()
}

stage_show() {
    tail -n 300 "$stage_logs/$1.log" | sed 's/^/     | /'
}

# The names of a stage's failed tests, and what they asserted.
stage_sum_up() {
    echo "In short, $1:"
    sed -nE 's/^[ |]*((FAILED|ERROR|E  |Seed ).{1,200}).*/     | \1/p' "$stage_logs/$1.log" |
        awk '!seen[$0]++' | tail -n 20
}

stages_passed() {
    awk '$3 > 0 { exit 1 }' "$stage_logs/counts"
}

# Waits for the lanes, prints the totals and exits. Failures come last, where a log
# that is cut short still has them.
stages_end() {
    local name failed
    lanes_wait
    while read -r name _ failed _; do
        [ "$failed" -eq 0 ] || { echo "The end of $name:"; stage_show "$name"; }
    done <"$stage_logs/counts"
    while read -r name _ failed _; do
        [ "$failed" -eq 0 ] || stage_sum_up "$name"
    done <"$stage_logs/counts"
    awk -v seconds="$SECONDS" '
        { passed += $2; failed += $3; skipped += $4 }
        $3 > 0 { names = names " " $1 }
        END {
            print "Took " seconds " s." (failed ? " Failed:" names : "")
            print passed + 0 " passed, " failed + 0 " failed" (skipped ? ", " skipped " skipped" : "")
            exit failed > 0
        }' "$stage_logs/counts"
    exit
}
