/* The commands, their flags and their help. */
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "cli/command.h"
#include "cli/interrupt.h"
#include "program/log.h"
#include "program/process.h"

enum { EXIT_USAGE = 2 };

typedef struct {
    const char *name, *synopsis, *summary, *example;
    bool (*run)(Invocation *call, Error *err);
    int fewest_operands, most_operands;
    const char *flags; /* the letters of long_flags that it takes, and k for --dtype keep */
} Command;

static const Command commands[] = {
    {"info", "MODEL [--json]", "format, variants, sizes, encodings and warnings, also of a mountpoint", "model.gguf",
     command_info, 1, 1, "j"},
    {"ls", "MODEL [GLOB] [--names stored|checkpoint] [--hash] [--json]",
     "each tensor's name, shape, encoding and stored size; --hash adds the XXH3 of its fp32 values",
     "model/ '*.mlp.*' -o variant=q4k", command_ls, 1, 2, "jHn"},
    {"cat", "MODEL TENSOR [--dtype fp16|fp32|bf16] [--names stored|checkpoint] [--npy]",
     "a tensor's raw bytes (fp32 by default) or .npy file, or a preview on a terminal",
     "model/ lm_head.weight --dtype fp16 > head.bin", command_cat, 2, 2, "dnN"},
    {"diff", "A B [C...] [--only GLOB] [--sort rmse|relative|max|name] [--by layer|role] [--html FILE] [--json]",
     "the error of each candidate against A: RMSE, largest error and cosine for each tensor, worst first",
     "original/ model-Q2_K.gguf model-Q4_K_M.gguf --by role", command_diff, 2, INT_MAX, "jOsbm"},
    {"score",
     "A B [C...] --text FILE|--tokens FILE.npy [--context N] [--chunks N] [--by layer|role] [--device DEVICE] "
     "[--html FILE] [--json]",
     "run the models, and give each candidate's perplexity, KL divergence and top-1 agreement with A; only in "
     "the Python package's command",
     "original/ model-Q4_K_M.gguf model-mlx/ --text wiki.txt", NULL, 0, INT_MAX, "jbm"},
    {"verify", "MODEL [--json]",
     "check the checksums, then decode everything and report NaN, infinity and fp16 overflow", "model/", command_verify,
     1, 1, "j"},
    {"export",
     "MODEL DIR|FILE [--dtype fp16|fp32|bf16|keep] [--names stored|checkpoint] [--only GLOB] [--shard-size SIZE] "
     "[--single-file]",
     "write the dense checkpoint to a new folder, by default rounding no plain tensor; or one file, - for "
     "standard output",
     "model.gguf dense/ --dtype bf16", command_export, 2, 2, "dknOS1"},
    {"compress", "FILE...", "write FILE.zst in zstd's seekable format, which qfs reads in place", "model/*.safetensors",
     command_compress, 1, INT_MAX, ""},
};

static const struct option long_flags[] = {
    {"json", no_argument, NULL, 'j'},        {"hash", no_argument, NULL, 'H'},
    {"dtype", required_argument, NULL, 'd'}, {"names", required_argument, NULL, 'n'},
    {"npy", no_argument, NULL, 'N'},         {"only", required_argument, NULL, 'O'},
    {"sort", required_argument, NULL, 's'},  {"by", required_argument, NULL, 'b'},
    {"html", required_argument, NULL, 'm'},  {"shard-size", required_argument, NULL, 'S'},
    {"single-file", no_argument, NULL, '1'}, {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},     {0},
};

/* Of one command, or of all. */
static void print_help(const Command *only)
{
    puts("Reads quantized models as dense tensors. MODEL is a folder, a file, a manifest, the\nname of a model in "
         "the local Hugging Face cache, or ollama:NAME[:TAG].\n\nusage:");
    for (const Command *command = commands; command < commands + COUNT_OF(commands); command++) {
        if (!only || command == only)
            printf("  qfs %s %s\n      %s\n", command->name, command->synopsis, command->summary);
    }
    puts("\nexamples:");
    for (const Command *command = commands; command < commands + COUNT_OF(commands); command++) {
        if (!only || command == only)
            printf("  qfs %s %s\n", command->name, command->example);
    }
    printf("\noptions, as -o NAME,NAME=VALUE:\n%s\nExit status: 0; 1 for a failure or a difference; 2 for usage.\n",
           options_help);
}

static const Command *find_command(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(commands); i++) {
        if (!strcmp(name, commands[i].name))
            return &commands[i];
    }
    return NULL;
}

/* A flag is the setting of that name, with underscores for its hyphens. `value` may be NULL. */
static bool take_setting(Invocation *call, const char *flag, const char *value, List *settings, Error *err)
{
    char *name = arena_printf(call->arena, err, "%s", flag);
    if (!name)
        return false;
    for (char *hyphen = strchr(name, '-'); hyphen; hyphen = strchr(hyphen, '-'))
        *hyphen = '_';
    if (!job_settings_set(&call->settings, name, value, err))
        return fail_in(err, "--%s", flag);
    return list_push(settings, call->arena, value ? arena_printf(call->arena, err, "%s=%s", name, value) : name, err);
}

/* Notes the flags that were given in `seen`, which is indexed by their letters. */
static bool parse_flags(Invocation *call, int argc, char **argv, bool seen[UCHAR_MAX + 1], Error *err)
{
    static const char setting_letters[] = "dnOsbmS1";
    List settings = {0};
    for (int flag, index = 0; (flag = getopt_long(argc, argv, ":o:hV", long_flags, &index)) != -1;) {
        seen[flag] = true;
        if (flag == '?' || flag == ':')
            return fail_as(err, ERROR_MISUSE, flag == ':' ? "%s needs a value" : "unknown flag %s", argv[optind - 1]);
        if (flag == 'o' && !options_parse(call->options, optarg, OPTIONS_ALL, NULL, NULL, err))
            return false;
        if (strchr(setting_letters, flag) && !take_setting(call, long_flags[index].name, optarg, &settings, err))
            return false;
    }
    seen['k'] = call->settings.keeps_plain;
    call->wants_json = seen['j'];
    call->wants_hash = seen['H'];
    call->wants_npy = seen['N'];
    call->operands = argv + optind + 1;
    call->operand_count = argc - optind - 1;
    call->settings_text = options_join(&settings, call->arena, err);
    return call->settings_text;
}

static bool check_usage(const Command *command, const char *name, const Invocation *call, const bool *seen, Error *err)
{
    if (!command)
        return name ? fail_as(err, ERROR_MISUSE, "unknown command %s", name)
                    : fail_as(err, ERROR_MISUSE, "usage: qfs info|ls|cat|diff|score|verify|export|compress ...");
    for (const char *flag = "jHdknNOsbmS1"; *flag; flag++) {
        if (seen[(int)*flag] && !strchr(command->flags, *flag))
            return fail_as(err, ERROR_MISUSE, "usage: qfs %s %s", command->name, command->synopsis);
    }
    return (call->operand_count >= command->fewest_operands && call->operand_count <= command->most_operands) ||
           fail_as(err, ERROR_MISUSE, "usage: qfs %s %s", command->name, command->synopsis);
}

static int explain_python_command(const Command *command)
{
    log_line(LOG_ERR,
             "%s runs the models in torch, so only the Python package has it: install that with "
             "`pip install '.[transformers]'` in qfs's source, and run `python -m qfs %s ...`",
             command->name, command->name);
    return EXIT_FAILURE;
}

static int run(Invocation *call, int argc, char **argv)
{
    /* getopt does not know the flags of a command that is not in this program. */
    const Command *named = find_command(argv[1]);
    if (named && !named->run)
        return explain_python_command(named);
    Error err;
    bool seen[UCHAR_MAX + 1] = {0};
    const bool is_parsed = parse_flags(call, argc, argv, seen, &err);
    const Command *command = find_command(argv[optind]);
    if (is_parsed && seen['V']) {
        puts("qfs " QFS_VERSION);
    } else if (is_parsed && seen['h']) {
        print_help(command);
    } else if (!is_parsed || !check_usage(command, argv[optind], call, seen, &err)) {
        log_line(LOG_ERR, "%s; see qfs --help", err.text);
        return EXIT_USAGE;
    } else if (!command->run) {
        return explain_python_command(command);
    } else if (!command->run(call, &err)) {
        if (!interrupt_has_come())
            log_line(LOG_ERR, "%s", err.text);
        return EXIT_FAILURE;
    }
    if (fflush(stdout) || ferror(stdout)) {
        log_line(LOG_ERR, "standard output: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return call->has_findings ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_main(int argc, char **argv, const qfs_storage *storage)
{
    process_prepare();
    Options options = options_default();
    Arena arena = {0};
    Invocation call = {
        .arena = &arena, .options = &options, .storage = storage, .settings = job_settings_default(&arena)};
    const int status = run(&call, argc, argv);
    arena_free(&arena);
    options_free(&options);
    interrupt_deliver();
    return status;
}
