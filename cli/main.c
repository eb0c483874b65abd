/* qfs: the mounted tree's contents, without a mount. */
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "cli/command.h"
#include "program/log.h"
#include "program/process.h"

enum { EXIT_USAGE = 2 };

typedef struct {
    const char *name, *synopsis, *summary, *example;
    bool (*run)(Invocation *call, Error *err);
    int fewest_operands, most_operands;
    const char *flags; /* the letters of long_flags that it takes */
} Command;

static const Command commands[] = {
    {"info", "MODEL [--json]", "format, variants, sizes, encodings and warnings", "model.gguf", command_info, 1, 1,
     "j"},
    {"ls", "MODEL [GLOB] [--hash] [--json]",
     "each tensor's name, shape, encoding and stored size; --hash adds the XXH3 of its fp32 values",
     "model/ '*.mlp.*' -o variant=q4k", command_ls, 1, 2, "jH"},
    {"cat", "MODEL TENSOR [--dtype fp16|fp32|bf16]",
     "a tensor's raw bytes (fp32 by default), or a preview on a terminal",
     "model/ lm_head.weight --dtype fp16 > head.bin", command_cat, 2, 2, "d"},
    {"diff", "A B [--json]", "RMSE, largest error and cosine for each tensor, worst first", "original/ model-Q2_K.gguf",
     command_diff, 2, 2, "j"},
    {"verify", "MODEL [--json]",
     "check the checksums, then decode everything and report NaN, infinity and fp16 overflow", "model/", command_verify,
     1, 1, "j"},
    {"export", "MODEL DIR [--dtype fp16|fp32|bf16]",
     "write the dense checkpoint to a new folder, by default in the config's dtype or bf16",
     "model.gguf dense/ --dtype bf16", command_export, 2, 2, "d"},
    {"compress", "FILE...", "write FILE.zst in zstd's seekable format, which qfs reads in place", "model/*.safetensors",
     command_compress, 1, INT_MAX, ""},
};

static const struct option long_flags[] = {
    {"json", no_argument, NULL, 'j'}, {"hash", no_argument, NULL, 'H'},    {"dtype", required_argument, NULL, 'd'},
    {"help", no_argument, NULL, 'h'}, {"version", no_argument, NULL, 'V'}, {0},
};

/* Of one command, or of all. */
static void print_help(const Command *only)
{
    puts("Reads quantized models as dense tensors. MODEL is a folder, a file, a manifest, or the\nname of a model in "
         "the local Hugging Face cache.\n\nusage:");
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

static bool parse_dtype(const char *name, ElementType *dtype, Error *err)
{
    for (int type = 0; type < FLOAT_OUTPUTS; type++) {
        if (!strcmp(name, float_views[type].folder)) {
            *dtype = type;
            return true;
        }
    }
    return fail_as(err, ERROR_MISUSE, "--dtype is %s; expected fp16, fp32 or bf16", name);
}

/* Notes the flags that were given in `seen`, which is indexed by their letters. */
static bool parse_flags(Invocation *call, int argc, char **argv, bool seen[UCHAR_MAX + 1], Error *err)
{
    for (int flag; (flag = getopt_long(argc, argv, ":o:hV", long_flags, NULL)) != -1;) {
        seen[flag] = true;
        if (flag == '?' || flag == ':')
            return fail_as(err, ERROR_MISUSE, flag == ':' ? "%s needs a value" : "unknown flag %s", argv[optind - 1]);
        if ((flag == 'o' && !options_parse(call->options, optarg, OPTIONS_ALL, NULL, NULL, err)) ||
            (flag == 'd' && !parse_dtype(optarg, &call->dtype, err)))
            return false;
    }
    call->wants_json = seen['j'];
    call->wants_hash = seen['H'];
    call->operands = argv + optind + 1;
    call->operand_count = argc - optind - 1;
    return true;
}

static bool check_usage(const Command *command, const char *name, const Invocation *call, const bool *seen, Error *err)
{
    if (!command)
        return name ? fail_as(err, ERROR_MISUSE, "unknown command %s", name)
                    : fail_as(err, ERROR_MISUSE, "usage: qfs info|ls|cat|diff|verify|export|compress ...");
    for (const char *flag = "jHd"; *flag; flag++) {
        if (seen[(int)*flag] && !strchr(command->flags, *flag))
            return fail_as(err, ERROR_MISUSE, "usage: qfs %s %s", command->name, command->synopsis);
    }
    return (call->operand_count >= command->fewest_operands && call->operand_count <= command->most_operands) ||
           fail_as(err, ERROR_MISUSE, "usage: qfs %s %s", command->name, command->synopsis);
}

static int run(Invocation *call, int argc, char **argv)
{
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
    } else if (!(call->runtime = runtime_create(&call->options->runtime, call->arena, &err)) ||
               !command->run(call, &err)) {
        log_line(LOG_ERR, "%s", err.text);
        return EXIT_FAILURE;
    }
    if (fflush(stdout) || ferror(stdout)) {
        log_line(LOG_ERR, "standard output: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return call->has_findings ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    process_prepare();
    Options options = options_default();
    Arena arena = {0};
    const int status = run(&(Invocation){&arena, &options, .dtype = TYPE_UNKNOWN}, argc, argv);
    arena_free(&arena);
    options_free(&options);
    return status;
}
