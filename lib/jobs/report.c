#include "lib/jobs/report.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/scope.h"
#include "base/text.h"
#include "lib/jobs/report_page.h"
#include "lib/jobs/staging.h"

/* Every report begins with this, a score's too. Changing it would keep earlier reports from being replaced. */
static const char signature[] = "<!doctype html>\n<!-- qfs diff -->\n";
static const char data_slot[] = "REPORT_DATA";

bool report_write_json(FILE *out, json_t *value, Error *err)
{
    AUTO_JSON json_t *owned = value;
    AUTO_FREE char *text = json_write(owned, 0, err);
    if (!text)
        return false;
    for (const char *at = text; *at; at++) {
        if (*at == '<')
            fputs("\\u003c", out);
        else
            fputc_unlocked(*at, out);
    }
    return true;
}

static bool is_empty_or_report(int fd)
{
    struct stat st;
    if (fstat(fd, &st) || !S_ISREG(st.st_mode))
        return false;
    if (st.st_size == 0)
        return true;
    char start[sizeof signature] = "";
    return read(fd, start, sizeof start - 1) > 0 && !strcmp(start, signature);
}

/* Missing folders will be made, so the nearest one that exists must be writable. */
static bool check_folder_of(const char *path, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const char *below = path;
    for (;;) {
        const char *folder = staging_folder_of(below, &scratch, err);
        if (!folder)
            return false;
        if (!faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS))
            return true;
        if (errno != ENOENT || !strcmp(folder, below))
            return fail_errno_in(err, errno, "%s", path);
        below = folder;
    }
}

bool report_check_path(const char *path, Error *err)
{
    AUTO_CLOSE const int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT)
        return fail_errno_in(err, errno, "%s", path);
    if (fd >= 0 && !is_empty_or_report(fd))
        return fail_as(err, ERROR_MISUSE, "%s exists, and is no report; qfs overwrites nothing else", path);
    if (!*text_after_last(path, '/'))
        return fail_as(err, ERROR_MISUSE, "the report's path is \"%s\"; expected a file's name at its end", path);
    return check_folder_of(path, err);
}

static bool write_page(FILE *out, const Report *report, const char *path, Error *err)
{
    const char *slot = strstr(report_page, data_slot);
    fprintf(out, "%.*s{\"%s\":", (int)(slot - report_page), report_page, report->kind);
    if (!report->write_data(out, report->context, err))
        return false;
    fprintf(out, "}%s", slot + strlen(data_slot));
    if (fflush(out) != 0 || ferror(out))
        return fail_errno_in(err, errno, "%s", path);
    return true;
}

static bool write_file(const Report *report, const char *path, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    unlink(path);
    Staged *staged = staging_create(path, &scratch, err);
    if (!staged)
        return false;
    AUTO_CLOSE int fd = fcntl(staged->fd, F_DUPFD_CLOEXEC, 0);
    FILE *out = fd >= 0 ? fdopen(fd, "w") : NULL;
    if (!out)
        return fail_errno_in(err, errno, "%s", path);
    scope_take_fd(&fd);
    const bool is_written = write_page(out, report, path, err);
    fclose(out);
    return is_written && staging_commit(staged, err);
}

bool report_write(const Report *report, const char *path, Error *err)
{
    if (!report_check_path(path, err))
        return false;
    AUTO_ARENA Arena scratch = {0};
    const char *folder = staging_folder_of(path, &scratch, err);
    if (!folder)
        return false;
    List made = {0};
    const bool is_written = staging_make_folders(folder, &made, &scratch, err) && write_file(report, path, err);
    staging_remove_folders(&made);
    return is_written;
}
