#include "common/metrics/process.h"

#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static void put_memory(struct bh_metrics *page)
{
    g_autofree char *sizes = NULL;
    if (!g_file_get_contents("/proc/self/statm", &sizes, NULL, NULL))
        return;
    const char *resident = strchr(sizes, ' ');
    if (resident)
        bh_metrics_gauge(page, "process_resident_memory_bytes", "Memory that is resident.", NULL,
                         g_ascii_strtod(resident, NULL) * (double)sysconf(_SC_PAGESIZE));
}

static void put_descriptors(struct bh_metrics *page)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        bh_metrics_gauge(page, "process_max_fds", "The limit on open file descriptors.", NULL,
                         (double)limit.rlim_cur);
    g_autoptr(GDir) directory = g_dir_open("/proc/self/fd", 0, NULL);
    if (!directory)
        return;
    unsigned count = 0;
    while (g_dir_read_name(directory))
        count++;
    bh_metrics_gauge(page, "process_open_fds", "Open file descriptors.", NULL, count);
}

void bh_metrics_process(struct bh_metrics *page, double started_s)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    bh_metrics_counter(page, "process_cpu_seconds_total", "Processor time, user and system.", NULL,
                       (double)used.tv_sec + (double)used.tv_nsec / 1e9);
    bh_metrics_gauge(page, "process_start_time_seconds", "When it started, since 1970.", NULL,
                     started_s);
    put_memory(page);
    put_descriptors(page);
}
