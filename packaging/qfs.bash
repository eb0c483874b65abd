# shellcheck shell=bash
# Completion for qfs and mount.qfs.

_qfs_offer() {
    mapfile -t COMPREPLY < <(compgen -P "${3:-}" -W "$1" -- "$2")
}

# Completes the last of a comma-separated list.
_qfs_offer_options() {
    local options="variant= base= adapter= mmproj= cache_size= threads= verify layout= simd= push nopush"
    options+=" follow_links f8q8_divisor= ${2:-}"
    local last=${1##*,}
    _qfs_offer "$options" "$last" "${1%"$last"}"
    compopt -o nospace 2>/dev/null
}

# Names come from the model, so they are quoted and never pass through compgen, which would expand them.
_qfs_offer_tensors() {
    local name quoted
    while read -r name _; do
        printf -v quoted %q "$name"
        [[ $name == "$2"* ]] && COMPREPLY+=("$quoted")
    done < <("${COMP_WORDS[0]}" ls "${1/#\~/$HOME}" 2>/dev/null)
}

_qfs() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} command=${COMP_WORDS[1]} flags
    COMPREPLY=()
    case $command in
    ls) flags="--json --hash" ;;
    info | diff | verify) flags=--json ;;
    cat | export) flags=--dtype ;;
    esac
    if ((COMP_CWORD == 1)); then
        _qfs_offer "info ls cat diff verify export compress --help --version" "$current"
    elif [[ $previous == --dtype ]]; then
        _qfs_offer "fp16 fp32 bf16" "$current"
    elif [[ $previous == -o ]]; then
        _qfs_offer_options "$current"
    elif [[ $current == -* ]]; then
        _qfs_offer "$flags -o --help" "$current"
    elif [[ $command == cat ]] && ((COMP_CWORD == 3)); then
        _qfs_offer_tensors "$previous" "$current"
    fi
}

_mount_qfs() {
    local current=${COMP_WORDS[COMP_CWORD]}
    COMPREPLY=()
    if [[ ${COMP_WORDS[COMP_CWORD - 1]} == -o ]]; then
        _qfs_offer_options "$current" "allow_other auto_unmount uid= gid="
    elif [[ $current == -* ]]; then
        _qfs_offer "-o -f -s -n -v --foreground --help --version" "$current"
    fi
}

complete -o default -F _qfs qfs
complete -o default -F _mount_qfs mount.qfs
