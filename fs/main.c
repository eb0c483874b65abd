/* mount.qfs: opens a model, mounts its tree, and serves it until it is unmounted or a signal comes. */
#include <malloc.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "fs/daemon.h"
#include "fs/service.h"
#include "fs/session.h"
#include "fs/tree/tree.h"
#include "io/local_storage.h"
#include "program/log.h"
#include "program/process.h"

static void announce(const Arguments *arguments, const Catalog *catalog, const char *mountpoint)
{
    if (arguments->is_verbose)
        output_line("mount.qfs: %s (%s) %s on %s", arguments->source, catalog->location->format_name,
                    arguments->is_fake ? "would be mounted" : "mounted", mountpoint);
    fflush(stdout);
}

/* Symlinks in a folder that the mount covers would lead into the mount, so its variants' files are opened now.
 * One that fails keeps its error. */
static void load_covered_variants(Catalog *catalog, const char *mountpoint, Arena *arena)
{
    const char *folder = catalog->location->folder->directory->real_path;
    Error ignored;
    if (!text_starts_with(folder, mountpoint) || folder[strlen(mountpoint)] != '/')
        return;
    list_each (CatalogEntry, entry, &catalog->entries) {
        AUTO_ARENA Arena loaded = arena_within(arena);
        if (entry != catalog->top_entry)
            catalog_load(catalog, entry, &loaded, &ignored);
    }
}

static bool run(const Arguments *arguments, Error *err)
{
    AUTO_ARENA Arena arena = {0};
    const char *mountpoint = session_check_mountpoint(arguments->mountpoint, &arena, err);
    if (!mountpoint)
        return false;
    const bool is_daemon = !arguments->is_fake && !arguments->stays_in_foreground;
    if (is_daemon && !daemon_fork(err))
        return false;
    Runtime *runtime = runtime_create(&arguments->options.runtime, &arena, err);
    if (!runtime)
        return false;
    Catalog *catalog = catalog_open(runtime, &local_storage, arguments->source, &arguments->options, &arena, err);
    if (!catalog)
        return false;
    Tree *tree = tree_create(catalog, log_warnings, &arena, err);
    if (!tree)
        return false;
    log_warnings(catalog->top ? catalog->top : catalog->folder_warnings);
    if (arguments->is_fake) {
        announce(arguments, catalog, mountpoint);
        return true;
    }
    load_covered_variants(catalog, mountpoint, &arena);
    /* This gives back the memory that parsing the headers took. */
    malloc_trim(0);

    Filesystem fs = {
        .tree = tree,
        .owner = arguments->owner,
        .group = arguments->group,
        .stats.lock = PTHREAD_MUTEX_INITIALIZER,
    };
    service_hold_signals();
    if (!session_mount(&fs, arguments, mountpoint, err))
        return false;
    announce(arguments, catalog, mountpoint);
    const bool has_served = service_run(&fs, arguments, err);
    session_unmount(&fs);
    stats_close_all(&fs.stats);
    return has_served;
}

int main(int argc, char **argv)
{
    /* Each further heap keeps freed memory resident, outside the cache's budget. */
    mallopt(M_ARENA_MAX, 2);
    daemon_reserve_descriptors();
    process_prepare();
    Arguments arguments;
    Error err;
    int status = 0;
    if (!arguments_parse(&arguments, argc, argv, &err))
        status = err.kind == ERROR_MEMORY ? EXIT_MOUNT_FAILED : EXIT_USAGE;
    else if (!arguments.is_done && !run(&arguments, &err))
        status = EXIT_MOUNT_FAILED;
    if (status)
        log_line(LOG_ERR, "%s", err.text);
    options_free(&arguments.options);
    return status;
}
