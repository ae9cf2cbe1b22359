/* The processors and memory that this process may use, which in a container are fewer than the host's. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#if defined(__APPLE__)
#include <mach/mach.h>
#include <sys/sysctl.h>
#endif

#include "base/numbers.h"
#include "base/os.h"

/* What one folder of a cgroup allows. */
typedef uint64_t limit_reader(const char *folder);

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* Number `index` after `label`, on the first line that starts with it. UINT64_MAX stands for none, "max" and -1. */
static uint64_t read_number(const char *folder, const char *name, const char *label, int index)
{
    FILE *file = open_in(folder, name);
    if (file == NULL)
        return UINT64_MAX;
    uint64_t value = UINT64_MAX;
    char line[256];
    while (fgets(line, sizeof line, file) != NULL) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        char *at = line + strlen(label);
        for (int i = 0; i <= index; i++) {
            const char *start = at;
            const long long number = strtoll(start, &at, 10);
            value = at == start || number < 0 ? UINT64_MAX : (uint64_t)number;
        }
        break;
    }
    fclose(file);
    return value;
}

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static bool lists(char *controllers, const char *controller)
{
    char *rest = NULL;
    for (const char *name = strtok_r(controllers, ",", &rest); name != NULL; name = strtok_r(NULL, ",", &rest))
        if (strcmp(name, controller) == 0)
            return true;
    return false;
}

/* The tightest limit of this process's cgroup and its ancestors, under version 2 or version 1 of the interface. */
static uint64_t cgroup_limit(const char *root, const char *controller, limit_reader *reader)
{
    FILE *file = open_in(root, "proc/self/cgroup");
    if (file == NULL)
        return UINT64_MAX;
    uint64_t limit = UINT64_MAX;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file) != NULL) { /* id:controllers:path */
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *path = controllers != NULL ? strchr(++controllers, ':') : NULL;
        if (path == NULL)
            continue;
        *path++ = '\0';
        const bool unified = *controllers == '\0';
        if (!unified && !lists(controllers, controller))
            continue;
        for (char *end = path + strlen(path); end != NULL; end = strrchr(path, '/')) {
            *end = '\0';
            char folder[PATH_MAX];
            if (snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, unified ? "" : controller, path) <
                (int)sizeof folder)
                limit = least(limit, reader(folder));
        }
    }
    fclose(file);
    return limit;
}

static uint64_t read_cpu_quota(const char *folder)
{
    uint64_t quota = read_number(folder, "cpu.max", "", 0);
    uint64_t period = read_number(folder, "cpu.max", "", 1);
    if (quota == UINT64_MAX) {
        quota = read_number(folder, "cpu.cfs_quota_us", "", 0);
        period = read_number(folder, "cpu.cfs_period_us", "", 0);
    }
    if (quota == UINT64_MAX || period == UINT64_MAX || period == 0)
        return UINT64_MAX;
    return hr_max(1, hr_ceil_div(quota, period));
}

/* Cached files count against a cgroup but give way, so only its anonymous memory is taken as used. */
static uint64_t read_memory_room(const char *folder)
{
    const uint64_t limit =
        least(read_number(folder, "memory.max", "", 0), read_number(folder, "memory.limit_in_bytes", "", 0));
    if (limit == UINT64_MAX)
        return limit;
    const uint64_t used =
        least(read_number(folder, "memory.stat", "anon ", 0), read_number(folder, "memory.stat", "total_rss ", 0));
    return used == UINT64_MAX ? limit : limit - least(used, limit);
}

size_t hr_cpu_quota_under(const char *root)
{
    return (size_t)cgroup_limit(root, "cpu", read_cpu_quota);
}

uint64_t hr_memory_available_under(const char *root)
{
    const uint64_t kibibytes = read_number(root, "proc/meminfo", "MemAvailable:", 0);
    return least(hr_size_mul(kibibytes, 1024), cgroup_limit(root, "memory", read_memory_room));
}

#if defined(__APPLE__)

/* A job would wait for the tasks of an efficiency core, which take several times as long. */
size_t hr_cpu_count(void)
{
    int32_t count = 0;
    size_t size = sizeof count;
    if (sysctlbyname("hw.perflevel0.logicalcpu", &count, &size, NULL, 0) != 0)
        count = (int32_t)sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (size_t)count : 1;
}

/* Cached files and purgeable pages give way, so only the rest is taken as used. */
uint64_t hr_memory_available(void)
{
    vm_statistics64_data_t pages = {0};
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    uint64_t total = 0;
    size_t size = sizeof total;
    const mach_port_t host = mach_host_self();
    const bool known = host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&pages, &count) == KERN_SUCCESS &&
                       sysctlbyname("hw.memsize", &total, &size, NULL, 0) == 0;
    mach_port_deallocate(mach_task_self(), host);
    const uint64_t held = (uint64_t)pages.internal_page_count + pages.wire_count + pages.compressor_page_count;
    const uint64_t used = (held - least(pages.purgeable_count, held)) * vm_kernel_page_size;
    return known ? total - least(used, total) : UINT64_MAX;
}

#else

size_t hr_cpu_count(void)
{
    long count = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        count = CPU_COUNT(&allowed);
#endif
    return hr_min(count > 0 ? (size_t)count : 1, hr_cpu_quota_under(""));
}

uint64_t hr_memory_available(void)
{
    return hr_memory_available_under("");
}

#endif
