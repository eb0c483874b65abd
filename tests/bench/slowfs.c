/* Stands in for network storage: shows a folder, and adds 5 ms to each read. With `direct` every read of a program
 * goes to the storage; without it the kernel caches and reads ahead, as it does for NFS.
 * usage: slowfs MOUNTPOINT FOLDER [direct] */
#define FUSE_USE_VERSION 312
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <stdbool.h>
#include <unistd.h>

static int folder;
static bool is_direct;

static const char *relative(const char *path)
{
    return path[1] ? path + 1 : ".";
}

static int on_getattr(const char *path, struct stat *st, struct fuse_file_info *info)
{
    (void)info;
    return fstatat(folder, relative(path), st, 0) ? -errno : 0;
}

static int on_readdir(const char *path, void *out, fuse_fill_dir_t add, off_t offset, struct fuse_file_info *info,
                      enum fuse_readdir_flags flags)
{
    (void)offset, (void)info, (void)flags;
    DIR *listing = fdopendir(openat(folder, relative(path), O_RDONLY));
    if (!listing)
        return -errno;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        add(out, entry->d_name, NULL, 0, 0);
    return closedir(listing);
}

static int on_open(const char *path, struct fuse_file_info *info)
{
    const int fd = openat(folder, relative(path), O_RDONLY);
    info->fh = (uint64_t)fd;
    info->direct_io = is_direct;
    return fd < 0 ? -errno : 0;
}

static int on_read(const char *path, char *out, size_t size, off_t offset, struct fuse_file_info *info)
{
    (void)path;
    usleep(5000);
    const ssize_t got = pread((int)info->fh, out, size, offset);
    return got < 0 ? -errno : (int)got;
}

int main(int argc, char **argv)
{
    static const struct fuse_operations operations = {
        .getattr = on_getattr, .readdir = on_readdir, .open = on_open, .read = on_read};
    if (argc < 3)
        return 1;
    folder = open(argv[2], O_RDONLY | O_DIRECTORY);
    if (folder < 0)
        return 1;
    is_direct = argc > 3;
    return fuse_main(2, argv, &operations, NULL);
}
