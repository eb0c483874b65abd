/* Attaches the filesystem to the kernel, with a message that says what to do about each usual obstacle. */
#pragma once

#include "fs/arguments.h"
#include "fs/operations.h"

/* Gives the mountpoint's absolute path, if it can be mounted on. */
const char *session_check_mountpoint(const char *mountpoint, Arena *arena, Error *err);
/* Sets filesystem->session. */
bool session_mount(Filesystem *filesystem, const Arguments *arguments, const char *mountpoint, Error *err);
void session_unmount(Filesystem *filesystem);
