# shellcheck shell=bash
# Completion for procctl. Commands, options and columns are read from its help.

# Offers the lines of standard input that begin with $2, after the prefix $1. Jobs choose their
# names, so these never pass through compgen -W, which would expand them.
_procctl_offer() {
    local word quoted
    while IFS= read -r word; do
        printf -v quoted %q "$word"
        [[ $word != *\\* && $quoted == "$2"* ]] && COMPREPLY+=("$1$quoted")
    done
    return 0
}

_procctl_commands() {
    "$1" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p'
}

_procctl_operand() {
    local program=$1 command=$2 operands=$3 listing=list
    shift 3
    case $command:$operands in
    :*) _procctl_commands "$program" ;;
    help:0) _procctl_commands "$program" && echo columns ;;
    which:0 | register:0) compgen -G '/proc/[0-9]*' | sed 's|.*/||' ;;
    signal:1) compgen -A signal | sed -n 's/^SIG\([A-Z0-9]*\)$/\1/p' ;;
    top:* | doctor:* | metrics:* | observe:* | compare:* | switch:* | upgrade:*) ;;
    kill:* | suspend:* | continue:* | unregister:* | *:0)
        [[ $command == history ]] && listing=history
        "$program" "$@" --timeout 1 --color never "$listing" --no-headings --output name 2>/dev/null |
            sed -E 's/^([0-9]+$|(id|pid|name):|-)/name:&/I'
        ;;
    esac
}

_procctl() {
    local cur prev words cword split
    _init_completion -s -n : || return

    local program=$1 command='' operands=0 socket=() i
    local valued='^(-[otsndlmcu]|--(output|sort|last|interval|name|label|memory|cpus|pids|watcher'
    valued+='|report|series|plot|user|since|flag|by|detail|time-limit|socket|timeout|color))$'
    for ((i = 1; i < cword; i++)); do
        if [[ $command == run && ${words[i]} == -- ]]; then
            _command_offset $((i + 1))
            return
        elif [[ ${words[i]} =~ $valued ]]; then
            [[ ${words[i]} == @(-s|--socket) ]] && socket=(--socket "${words[i + 1]}")
            ((i++))
        elif [[ ${words[i]} == -* ]]; then
            [[ ${words[i]} == --socket=* ]] && socket=("${words[i]}")
        elif [[ $command == run ]]; then
            _command_offset "$i"
            return
        elif [[ $command ]]; then
            ((operands++))
        else
            command=${words[i]}
        fi
    done

    if [[ $prev == @(-s|--socket|--report|--series|--plot) ||
        ($prev == @(-o|--output) && $command == @(plot|metrics)) ]]; then
        _filedir
    elif [[ $prev == @(-o|--output|--sort) ]]; then
        _procctl_offer "${cur%"${cur##*[,+]}"}" "${cur##*[,+]}" < <(
            "$program" help columns | sed -n 's/^  \([A-Z%][^ ]*\) .*/\L\1/p'
        )
    elif [[ $prev == --flag ]]; then
        _procctl_offer '' "$cur" < <(printf '%s\n' idle over over-cpu over-memory forking blocked suspended any)
    elif [[ $prev == --detail ]]; then
        _procctl_offer '' "$cur" < <(printf '%s\n' totals jobs families)
    elif [[ $prev == --color ]]; then
        _procctl_offer '' "$cur" < <(printf '%s\n' auto always never)
    elif [[ $prev =~ $valued || $split == true ]]; then
        return
    elif [[ $cur == -* ]]; then
        _procctl_offer '' "$cur" < <(
            "$program" help ${command:+"$command"} 2>/dev/null |
                sed -n 's/^  \(-., \|    \)\(--[a-z-]*\).*/\2/p'
        )
    elif [[ $command == run ]]; then
        _command_offset "$cword"
    else
        _procctl_offer '' "$cur" < <(_procctl_operand "$program" "$command" "$operands" "${socket[@]}")
    fi
}

complete -F _procctl procctl
