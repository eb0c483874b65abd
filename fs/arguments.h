/* The command line of mount.qfs, which is that of a mount(8) helper: -f is fake and -s is sloppy, unlike in libfuse. */
#pragma once

#include <sys/types.h>

#include "lib/options.h"

enum { EXIT_USAGE = 1, EXIT_MOUNT_FAILED = 32 };

typedef struct {
    const char *source, *mountpoint;
    Options options;
    List fuse_options; /* the text of each option that is passed on to libfuse */
    uid_t owner;
    gid_t group;
    bool is_fake, is_sloppy, is_verbose, stays_in_foreground;
    bool is_done; /* --help or --version was answered */
} Arguments;

/* Afterwards `options` must be freed, even on failure. */
bool arguments_parse(Arguments *arguments, int argc, char **argv, Error *err);
