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
    {
        .name = "info",
        .synopsis = "MODEL [--json]",
        .summary = "format, variants, sizes, encodings and warnings, also of a mountpoint",
        .example = "model.gguf",
        .run = command_info,
        .fewest_operands = 1,
        .most_operands = 1,
        .flags = "j",
    },
    {
        .name = "ls",
        .synopsis = "MODEL [GLOB] [--names stored|checkpoint] [--hash] [--json]",
        .summary = "each tensor's name, shape, encoding and stored size; --hash adds the XXH3 of its fp32 values",
        .example = "model/ '*.mlp.*' -o variant=q4k",
        .run = command_ls,
        .fewest_operands = 1,
        .most_operands = 2,
        .flags = "jHn",
    },
    {
        .name = "cat",
        .synopsis = "MODEL TENSOR [--dtype fp16|fp32|bf16] [--names stored|checkpoint] [--npy]",
        .summary = "a tensor's raw bytes (fp32 by default) or .npy file, or a preview on a terminal",
        .example = "model/ lm_head.weight --dtype fp16 > head.bin",
        .run = command_cat,
        .fewest_operands = 2,
        .most_operands = 2,
        .flags = "dnN",
    },
    {
        .name = "diff",
        .synopsis = "A B [C...] [--only GLOB] [--sort rmse|relative|max|name] [--by layer|role] [--html FILE] [--json]",
        .summary = "the error of each candidate against A: RMSE, largest error and cosine for each tensor, worst first",
        .example = "original/ model-Q2_K.gguf model-Q4_K_M.gguf --by role",
        .run = command_diff,
        .fewest_operands = 2,
        .most_operands = INT_MAX,
        .flags = "jOsbm",
    },
    {
        .name = "score",
        .synopsis =
            "A B [C...] --text FILE|--tokens FILE.npy [--context N] [--chunks N] [--by layer|role] [--device DEVICE] "
            "[--html FILE] [--json]",
        .summary =
            "run the models, and give each candidate's perplexity, KL divergence and top-1 agreement with A; only in "
            "the Python package's command",
        .example = "original/ model-Q4_K_M.gguf model-mlx/ --text wiki.txt",
        .run = NULL,
        .fewest_operands = 0,
        .most_operands = INT_MAX,
        .flags = "jbm",
    },
    {
        .name = "verify",
        .synopsis = "MODEL [--json]",
        .summary = "check the checksums, then decode everything and report NaN, infinity and fp16 overflow",
        .example = "model/",
        .run = command_verify,
        .fewest_operands = 1,
        .most_operands = 1,
        .flags = "j",
    },
    {
        .name = "export",
        .synopsis = "MODEL DIR|FILE [--dtype fp16|fp32|bf16|keep] [--names stored|checkpoint] [--only GLOB] "
                    "[--shard-size SIZE] [--single-file]",
        .summary =
            "write the dense checkpoint to a new folder, by default rounding no plain tensor; or one file, - for "
            "standard output",
        .example = "model.gguf dense/ --dtype bf16",
        .run = command_export,
        .fewest_operands = 2,
        .most_operands = 2,
        .flags = "dknOS1",
    },
    {
        .name = "compress",
        .synopsis = "FILE...",
        .summary = "write FILE.zst in zstd's seekable format, which qfs reads in place",
        .example = "model/*.safetensors",
        .run = command_compress,
        .fewest_operands = 1,
        .most_operands = INT_MAX,
        .flags = "",
    },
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

/* Prints the help of one command, or of all if `only` is NULL. */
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
    const char *setting = value ? arena_printf(call->arena, err, "%s=%s", name, value) : name;
    return list_push(settings, call->arena, setting, err);
}

/* Notes the flags that were given in `seen`, which is indexed by their letters. */
static bool parse_flags(Invocation *call, int argc, char **argv, bool seen[UCHAR_MAX + 1], Error *err)
{
    static const char setting_letters[] = "dnOsbmS1";
    List settings = {0};
    int index = 0;
    for (;;) {
        const int flag = getopt_long(argc, argv, ":o:hV", long_flags, &index);
        if (flag == -1)
            break;
        seen[flag] = true;
        if (flag == ':')
            return fail_as(err, ERROR_MISUSE, "%s needs a value", argv[optind - 1]);
        if (flag == '?')
            return fail_as(err, ERROR_MISUSE, "unknown flag %s", argv[optind - 1]);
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
    if (!command && name)
        return fail_as(err, ERROR_MISUSE, "unknown command %s", name);
    if (!command)
        return fail_as(err, ERROR_MISUSE, "usage: qfs info|ls|cat|diff|score|verify|export|compress ...");
    static const char letters_of_commands[] = "jHdknNOsbmS1";
    for (const char *flag = letters_of_commands; *flag; flag++) {
        if (seen[(int)*flag] && !strchr(command->flags, *flag))
            return fail_as(err, ERROR_MISUSE, "usage: qfs %s %s", command->name, command->synopsis);
    }
    if (call->operand_count < command->fewest_operands || call->operand_count > command->most_operands)
        return fail_as(err, ERROR_MISUSE, "usage: qfs %s %s", command->name, command->synopsis);
    return true;
}

static int explain_python_command(const Command *command)
{
    log_line(LOG_ERR,
             "%s runs the models in torch, so only the Python package has it: install that with "
             "`pip install '.[transformers]'` in qfs's source, and run `python -m qfs %s ...`",
             command->name, command->name);
    return EXIT_FAILURE;
}

static int explain_misuse(const Error *err)
{
    log_line(LOG_ERR, "%s; see qfs --help", err->text);
    return EXIT_USAGE;
}

/* Gives the exit status of a command that has done its work. */
static int flush_output(const Invocation *call)
{
    if (fflush(stdout) || ferror(stdout)) {
        log_line(LOG_ERR, "standard output: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return call->has_findings ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run(Invocation *call, int argc, char **argv)
{
    /* getopt does not know the flags of a command that is not in this program. */
    const Command *named = find_command(argv[1]);
    if (named && !named->run)
        return explain_python_command(named);
    Error err;
    bool seen[UCHAR_MAX + 1] = {0};
    if (!parse_flags(call, argc, argv, seen, &err))
        return explain_misuse(&err);
    const Command *command = find_command(argv[optind]);
    if (seen['V']) {
        puts("qfs " QFS_VERSION);
        return flush_output(call);
    }
    if (seen['h']) {
        print_help(command);
        return flush_output(call);
    }
    if (!check_usage(command, argv[optind], call, seen, &err))
        return explain_misuse(&err);
    if (!command->run)
        return explain_python_command(command);
    if (!command->run(call, &err)) {
        if (!interrupt_has_come())
            log_line(LOG_ERR, "%s", err.text);
        return EXIT_FAILURE;
    }
    return flush_output(call);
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
