#include "io/expand.h"

#include <ctype.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *expand_home(const char *path, Arena *arena, Error *err)
{
    if (path[0] != '~')
        return path;
    const size_t length = strcspn(path, "/");
    char buffer[4096];
    char user[256];
    struct passwd entry;
    struct passwd *found = NULL;
    snprintf(user, sizeof user, "%.*s", (int)length - 1, path + 1);
    const char *home = NULL;
    if (user[0]) {
        getpwnam_r(user, &entry, buffer, sizeof buffer, &found);
        if (found)
            home = found->pw_dir;
    } else {
        home = getenv("HOME");
    }
    return home ? arena_printf(arena, err, "%s%s", home, path + length) : path;
}

const char *expand_variables(const char *path, Arena *arena, Error *err)
{
    size_t done = 0;
    while (path) {
        done += strcspn(path + done, "$");
        if (!path[done])
            break;
        const bool has_braces = path[done + 1] == '{';
        const char *start = path + done + strlen(has_braces ? "${" : "$");
        const char *end = start;
        while (isalnum((unsigned char)*end) || *end == '_')
            end++;
        char name[256];
        snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
        const char *value = has_braces && *end != '}' ? NULL : getenv(name);
        if (!value) {
            done++;
            continue;
        }
        const char *rest = has_braces ? end + 1 : end;
        path = arena_printf(arena, err, "%.*s%s%s", (int)done, path, value, rest);
        done += strlen(value);
    }
    return path;
}
