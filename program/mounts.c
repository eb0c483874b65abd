#include "program/mounts.h"

#include <mntent.h>
#include <stdio.h>
#include <string.h>

bool mounts_find(const char *path, char source[PATH_MAX])
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return false;
    bool is_found = false;
    for (const struct mntent *entry = getmntent(table); entry; entry = getmntent(table)) {
        if (strcmp(entry->mnt_dir, path) != 0)
            continue;
        /* A later mount on the same folder hides the earlier ones. */
        is_found = strcmp(entry->mnt_type, "fuse.qfs") == 0;
        snprintf(source, PATH_MAX, "%s", entry->mnt_fsname);
    }
    endmntent(table);
    return is_found;
}
