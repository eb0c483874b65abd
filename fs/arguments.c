#include "fs/arguments.h"

#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/text.h"

static const char usage[] = "usage: mount.qfs SOURCE MOUNTPOINT [-o OPTIONS] [--foreground] [-fsnv]\n"
                            "\n"
                            "Shows a quantized model as dense tensors. SOURCE is a model folder, a model file,\n"
                            "a manifest, the name of a model in the local Hugging Face cache, or ollama:NAME.\n"
                            "\n"
                            "  mount.qfs model.gguf /mnt/m\n"
                            "  mount.qfs model/ /mnt/m -o variant=q4k,cache_size=64M\n"
                            "  fusermount3 -u /mnt/m\n"
                            "\n"
                            "  --foreground     stay attached, and log to standard error\n"
                            "  -f               check the model and the mountpoint, but do not mount\n"
                            "  -s               ignore unknown options\n"
                            "  -n               accepted for mount(8)\n"
                            "  -v               say what was mounted\n"
                            "\n"
                            "options:\n";

static const char mount_options_help[] = "  allow_other      let other users read the mount\n"
                                         "  uid=N, gid=N     the owner that files show\n"
                                         "  auto_unmount     have fusermount3 unmount if the daemon dies\n";

/* What fstab and mount(8) pass along that means nothing to a read-only tree of data. */
static const char *const ignored_options[] = {
    "ro",         "rw",       "defaults",   "auto",        "noauto",        "nofail",    "_netdev",     "user",
    "user=*",     "nouser",   "users",      "owner",       "group",         "atime",     "noatime",     "diratime",
    "nodiratime", "relatime", "norelatime", "strictatime", "nostrictatime", "lazytime",  "nolazytime",  "sync",
    "async",      "dirsync",  "suid",       "nosuid",      "dev",           "nodev",     "exec",        "mand",
    "nomand",     "iversion", "noiversion", "silent",      "loud",          "symfollow", "nosymfollow", "comment=*",
    "[xX]-*",     "helper=*", "uhelper=*",
};

static const char *const passed_options[] = {
    "allow_other", "allow_root",  "default_permissions", "auto_unmount",  "noexec",
    "context=*",   "fscontext=*", "defcontext=*",        "rootcontext=*",
};

static bool matches_any(const char *option, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!fnmatch(patterns[i], option, 0))
            return true;
    }
    return false;
}

static bool parse_id(const char *option, unsigned *id, Error *err)
{
    const char *digits = option + strlen("uid=");
    char *end;
    const unsigned long value = strtoul(digits, &end, 10);
    *id = (unsigned)value;
    if (end == digits || *end || value >= UINT32_MAX)
        return fail_as(err, ERROR_MISUSE, "option %s: expected a number", option);
    return true;
}

static bool apply_mount_option(void *context, const char *option, Error *err)
{
    Arguments *arguments = context;
    if (text_starts_with(option, "uid="))
        return parse_id(option, &arguments->owner, err);
    if (text_starts_with(option, "gid="))
        return parse_id(option, &arguments->group, err);
    if (!strcmp(option, "remount"))
        return fail_as(err, ERROR_MISUSE, "a qfs mount cannot be remounted; unmount it and mount again");
    if (!strcmp(option, "allow_other"))
        arguments->options.open.is_shared = true;
    if (matches_any(option, passed_options, COUNT_OF(passed_options)))
        return list_push(&arguments->fuse_options, &arguments->options.arena, option, err);
    if (matches_any(option, ignored_options, COUNT_OF(ignored_options)) || arguments->is_sloppy)
        return true;
    return options_unknown(option, OPTIONS_ALL, err);
}

static bool apply_flag(Arguments *arguments, int flag, const char *word, List *option_lists, Error *err)
{
    switch (flag) {
    case 'f':
        arguments->is_fake = true;
        return true;
    case 's':
        arguments->is_sloppy = true;
        return true;
    case 'v':
        arguments->is_verbose = true;
        return true;
    case 'F':
        arguments->stays_in_foreground = true;
        return true;
    case 'o':
        return list_push(option_lists, &arguments->options.arena, optarg, err);
    case 'h':
        printf("%s%s%s", usage, options_help, mount_options_help);
        arguments->is_done = true;
        return true;
    case 'V':
        puts("mount.qfs " QFS_VERSION);
        arguments->is_done = true;
        return true;
    case 'N':
        return fail_as(
            err, ERROR_MISUSE,
            "-N is not supported; enter the namespace first, as in `nsenter --mount=NAMESPACE mount.qfs ...`");
    case ':':
        return fail_as(err, ERROR_MISUSE, "%s needs a value; see mount.qfs --help", word);
    case '?':
        return fail_as(err, ERROR_MISUSE, "unknown flag %s; see mount.qfs --help", word);
    default:
        return true;
    }
}

bool arguments_parse(Arguments *arguments, int argc, char **argv, Error *err)
{
    static const struct option long_flags[] = {
        {"foreground", no_argument, NULL, 'F'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };
    *arguments = (Arguments){.options = options_default(), .owner = getuid(), .group = getgid()};
    List option_lists = {0};
    for (;;) {
        const int flag = getopt_long(argc, argv, ":o:fsnvt:N:hV", long_flags, NULL);
        if (flag == -1)
            break;
        if (!apply_flag(arguments, flag, argv[optind - 1], &option_lists, err))
            return false;
        if (arguments->is_done)
            return true;
    }
    if (argc - optind != 2)
        return fail_as(err, ERROR_MISUSE, "usage: mount.qfs SOURCE MOUNTPOINT [-o OPTIONS]; see mount.qfs --help");
    arguments->source = argv[optind];
    arguments->mountpoint = argv[optind + 1];
    /* The options are parsed last, since -s may follow -o. */
    list_each (const char, text, &option_lists) {
        if (!options_parse(&arguments->options, text, OPTIONS_ALL, apply_mount_option, arguments, err))
            return false;
    }
    return true;
}
