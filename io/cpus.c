#include "io/cpus.h"

#include <fnmatch.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

/* A quota is the CPU time that a control group may use in each period. Version 2 of cgroups has both numbers in one
 * file, and version 1 has a file for each. */
typedef struct {
    const char *line; /* a pattern for the line of /proc/self/cgroup that ends in the group's path */
    const char *mountpoint;
    const char *quota_file, *period_file;
    unsigned period_word; /* its place in that file, from 0 */
} Hierarchy;

static const Hierarchy hierarchies[] = {
    {.line = "0::*",
     .mountpoint = "/sys/fs/cgroup",
     .quota_file = "cpu.max",
     .period_file = "cpu.max",
     .period_word = 1},
    {.line = "+([0-9]):?(*,)cpu?(,*):*",
     .mountpoint = "/sys/fs/cgroup/cpu",
     .quota_file = "cpu.cfs_quota_us",
     .period_file = "cpu.cfs_period_us"},
};

/* Gives 0 for a file that is not there, and for "max" or -1, which mean that there is no quota. */
static uint64_t read_number(const Hierarchy *hierarchy, const char *group, const char *name, unsigned word)
{
    char path[PATH_MAX];
    char words[2][24] = {""};
    snprintf(path, sizeof path, "%s%s/%s", hierarchy->mountpoint, group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    const int count = fscanf(file, "%23s %23s", words[0], words[1]);
    fclose(file);
    const long long number = count > (int)word ? strtoll(words[word], NULL, 10) : 0;
    return number > 0 ? (uint64_t)number : 0;
}

/* The quota of each group above this one limits it too. Cuts `group` down on the way up. */
static uint64_t apply_quotas(const Hierarchy *hierarchy, char *group, uint64_t cpus)
{
    for (;;) {
        const uint64_t quota = read_number(hierarchy, group, hierarchy->quota_file, 0);
        const uint64_t period =
            quota ? read_number(hierarchy, group, hierarchy->period_file, hierarchy->period_word) : 0;
        if (period)
            cpus = min_u64(cpus, div_ceil(quota, period));
        char *slash = strrchr(group, '/');
        if (!slash)
            return cpus;
        *slash = 0;
    }
}

unsigned cpus_available(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed))
        return 0;
    uint64_t cpus = (uint64_t)CPU_COUNT(&allowed);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return (unsigned)cpus;

    char line[PATH_MAX / 2];
    while (fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = 0;
        char *group = strchr(line, '/');
        for (size_t i = 0; group && i < COUNT_OF(hierarchies); i++) {
            if (!fnmatch(hierarchies[i].line, line, FNM_EXTMATCH))
                cpus = apply_quotas(&hierarchies[i], group, cpus);
        }
    }
    fclose(groups);
    return (unsigned)cpus;
}
