/* mount.qfs: opens a model, mounts its tree, and serves it until it is unmounted or a signal comes. */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "fs/daemon.h"
#include "fs/guard.h"
#include "fs/pusher.h"
#include "fs/session.h"
#include "io/local_storage.h"
#include "program/log.h"
#include "program/process.h"
#include "views/tree.h"

static void announce(const Arguments *arguments, const Catalog *catalog, const char *mountpoint)
{
    if (arguments->is_verbose)
        output_line("mount.qfs: %s (%s) %s on %s", arguments->source, catalog->location->format_name,
                    arguments->is_fake ? "would be mounted" : "mounted", mountpoint);
    fflush(stdout);
}

/* The order of the stop matters: a push waits for reads to be answered, so the repliers outlive the pushers. */
static bool serve(Filesystem *fs, const Arguments *arguments, const sigset_t *stop_signals, Error *err)
{
    const bool pushes = arguments->options.push;
    Repliers repliers;
    if (!repliers_connect(&repliers, fs->session, err) || (pushes && !guard_start(&repliers, err)))
        return false;
    AUTO_ARENA Arena arena = {0};
    Pusher *pusher = pushes ? pusher_create(fs, arguments->options.runtime.threads, &arena, err) : NULL;
    if (pusher || !pushes)
        fs->readahead = readahead_start(fs->tree->tenant, pushes ? pusher_store : NULL, pusher, err);
    const bool is_serving = fs->readahead && repliers_start(&repliers, err);
    if (is_serving) {
        int received;
        if (!arguments->stays_in_foreground)
            daemon_detach();
        sigwait(stop_signals, &received);
    }
    if (fs->readahead) {
        readahead_stop(fs->readahead);
        repliers_stop(&repliers);
        readahead_free(fs->readahead);
    }
    guard_stop();
    return is_serving;
}

/* From here on a signal waits for sigwait(), so none can leave a stale mount. */
static sigset_t hold_stop_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGQUIT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    return signals;
}

/* Symlinks in a folder that the mount covers would lead into the mount, so its variants cannot wait. One that fails
 * keeps its error. */
static void load_covered_variants(Catalog *catalog, const char *mountpoint)
{
    const char *folder = catalog->location->folder->directory->real_path;
    Error ignored;
    if (!text_starts_with(folder, mountpoint) || folder[strlen(mountpoint)] != '/')
        return;
    list_each (CatalogEntry, entry, &catalog->entries)
        catalog_load(catalog, entry, &ignored);
}

static bool run(const Arguments *arguments, Error *err)
{
    AUTO_ARENA Arena arena = {0};
    const char *mountpoint = session_check_mountpoint(arguments->mountpoint, &arena, err);
    if (!mountpoint || (!arguments->is_fake && !arguments->stays_in_foreground && !daemon_fork(err)))
        return false;
    Runtime *runtime = runtime_create(&arguments->options.runtime, &arena, err);
    Catalog *catalog =
        runtime ? catalog_open(runtime, &local_storage, arguments->source, &arguments->options, &arena, err) : NULL;
    Tree *tree = catalog ? tree_create(catalog, log_warnings, &arena, err) : NULL;
    if (!tree)
        return false;
    if (catalog->top)
        log_warnings(catalog->top);
    if (arguments->is_fake) {
        announce(arguments, catalog, mountpoint);
        return true;
    }
    load_covered_variants(catalog, mountpoint);
    /* Gives back what parsing the headers took. */
    malloc_trim(0);

    Filesystem fs = {tree, arguments->owner, arguments->group, .stats.lock = PTHREAD_MUTEX_INITIALIZER};
    const sigset_t stop_signals = hold_stop_signals();
    if (!session_mount(&fs, arguments, mountpoint, err))
        return false;
    announce(arguments, catalog, mountpoint);
    const bool has_served = serve(&fs, arguments, &stop_signals, err);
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
    const int status = !arguments_parse(&arguments, argc, argv, &err) ? EXIT_USAGE
                       : arguments.is_done || run(&arguments, &err)   ? 0
                                                                      : EXIT_MOUNT_FAILED;
    if (status)
        log_line(LOG_ERR, "%s", err.text);
    options_free(&arguments.options);
    return status;
}
