# shellcheck shell=bash
# Completion for qfs and mount.qfs.

_qfs_offer() {
    mapfile -t COMPREPLY < <(compgen -P "${3:-}" -W "$1" -- "$2")
}

# Completes the last of a comma-separated list.
_qfs_offer_options() {
    local options="variant= revision= cache_dir= base= adapter= mmproj= cache_size= threads= verify layout= simd="
    options+=" push nopush direct shard_size= follow_links f8q8_divisor= ${2:-}"
    local last=${1##*,}
    _qfs_offer "$options" "$last" "${1%"$last"}"
    compopt -o nospace 2>/dev/null
}

# Names come from the model, so they are quoted and never pass through compgen, which would expand them.
_qfs_offer_tensors() {
    local name quoted
    while read -r name; do
        printf -v quoted %q "$name"
        [[ $name == "$2"* ]] && COMPREPLY+=("$quoted")
    done < <(
        for names in stored checkpoint; do
            "${COMP_WORDS[0]}" ls "${1/#\~/$HOME}" --names $names 2>/dev/null
        done | awk '!seen[$1]++ { print $1 }'
    )
}

# Bash takes a colon for a word of its own, so what is offered begins after the last one.
_qfs_offer_ollama() {
    local typed=${1#ollama:} name quoted settled
    settled=${typed%"${typed##*:}"}
    while read -r name; do
        name=${name#registry.ollama.ai/} name=${name#library/}
        name=${name%/*}:${name##*/}
        printf -v quoted %q "${name#"$settled"}"
        [[ $name == "$typed"* ]] && COMPREPLY+=("$quoted")
    done < <(find "${OLLAMA_MODELS:-$HOME/.ollama/models}/manifests" -type f -printf '%P\n' 2>/dev/null)
}

_qfs() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} command=${COMP_WORDS[1]} flags
    local -A values=([--dtype]="fp16 fp32 bf16" [--names]="stored checkpoint" [--sort]="rmse relative max name"
        [--by]="layer role")
    [[ $command == export ]] && values[--dtype]+=" keep"
    COMPREPLY=()
    case $command in
    ls) flags="--json --hash --names" ;;
    info | verify) flags=--json ;;
    diff) flags="--json --only --sort --by --html" ;;
    score) flags="--json --text --tokens --context --chunks --by --device --html" ;;
    cat) flags="--dtype --names --npy" ;;
    export) flags="--dtype --names --only --shard-size --single-file" ;;
    esac
    if ((COMP_CWORD == 1)); then
        _qfs_offer "info ls cat diff score verify export compress --help --version" "$current"
    elif [[ $previous == --* && ${values[$previous]:-} ]]; then
        _qfs_offer "${values[$previous]}" "$current"
    elif [[ $previous == -o ]]; then
        _qfs_offer_options "$current"
    elif [[ $current == -* ]]; then
        _qfs_offer "$flags -o --help" "$current"
    elif [[ ${COMP_LINE:0:COMP_POINT} =~ \ (ollama:[^ ]*)$ ]]; then
        _qfs_offer_ollama "${BASH_REMATCH[1]}"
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
    elif [[ ${COMP_LINE:0:COMP_POINT} =~ \ (ollama:[^ ]*)$ ]]; then
        _qfs_offer_ollama "${BASH_REMATCH[1]}"
    fi
}

complete -o default -F _qfs qfs
complete -o default -F _mount_qfs mount.qfs
