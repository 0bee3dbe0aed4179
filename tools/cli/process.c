#include "tools/cli/process.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <unistd.h>

#define DEATH_TIMEOUT_MS 10000
#define LOG_TAIL_BYTES 2048
#define LOG_ERROR_MARK "Z error: "

static char *read_proc(pid_t pid, const char *name, gsize *length)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);
    char *text = NULL;
    g_file_get_contents(path, &text, length, NULL);
    return text;
}

static const char *status_field(const char *status, const char *label)
{
    const char *found = g_strrstr(status, label);
    return found ? found + strlen(label) : "";
}

static bool is_named(pid_t pid, const char *program)
{
    g_autofree char *name = read_proc(pid, "comm", NULL);
    return name && strcmp(g_strchomp(name), program) == 0;
}

/* It is empty for a moment while a process starts, and from when it begins to exit. */
static char *await_command_line(const struct bh_process *process, gsize *length)
{
    for (int waited_ms = 0; waited_ms < DEATH_TIMEOUT_MS; waited_ms++) {
        g_autofree char *words = read_proc(process->pid, "cmdline", length);
        if (words && *length > 0)
            return g_steal_pointer(&words);
        if (bh_process_await_exit(process, 1))
            break;
    }
    return NULL;
}

struct bh_process *bh_process_open(pid_t pid, const char *program)
{
    if (pid <= 0 || !is_named(pid, program))
        return NULL;
    g_autoptr(bh_process_t) process = g_new0(struct bh_process, 1);
    process->pid = pid;
    process->pidfd = pidfd_open(pid, 0);
    g_autofree char *status = read_proc(pid, "status", NULL);
    if (process->pidfd < 0 || !status ||
        strtoul(status_field(status, "\nUid:\t"), NULL, 10) != getuid())
        return NULL;

    /* A dying process may still hold its port and its lock. */
    if (strtoull(status_field(status, "\nShdPnd:\t"), NULL, 16) >> (SIGKILL - 1) & 1) {
        bh_process_await_exit(process, DEATH_TIMEOUT_MS);
        return NULL;
    }
    gsize length = 0;
    g_autofree char *words = await_command_line(process, &length);
    if (!words)
        return NULL;

    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (const char *word = words; word < words + length; word += strlen(word) + 1)
        g_strv_builder_add(builder, word);
    process->argv = g_strv_builder_end(builder);
    process->stopped = *status_field(status, "\nState:\t") == 'T';
    g_autofree char *link = g_strdup_printf("/proc/%d/fd/%d", pid, STDERR_FILENO);
    process->log_path = g_file_read_link(link, NULL);
    return g_steal_pointer(&process);
}

void bh_process_free(struct bh_process *process)
{
    if (!process)
        return;
    if (process->pidfd >= 0)
        close(process->pidfd);
    g_strfreev(process->argv);
    g_free(process->log_path);
    g_free(process);
}

GPtrArray *bh_process_list(const char *program)
{
    GPtrArray *found = g_ptr_array_new_with_free_func((GDestroyNotify)bh_process_free);
    g_autoptr(GDir) directory = g_dir_open("/proc", 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        struct bh_process *process = bh_process_open((pid_t)strtol(name, NULL, 10), program);
        if (process)
            g_ptr_array_add(found, process);
    }
    return found;
}

const char *bh_process_option(const struct bh_process *process, const char *option)
{
    for (char **word = process->argv; *word; word++)
        if (strcmp(*word, option) == 0)
            return word[1];
    return NULL;
}

void bh_process_signal(const struct bh_process *process, int number)
{
    pidfd_send_signal(process->pidfd, number, NULL, 0);
}

bool bh_process_await_exit(const struct bh_process *process, int timeout_ms)
{
    struct pollfd exited = {process->pidfd, POLLIN, 0};
    return poll(&exited, 1, timeout_ms) > 0;
}

char *bh_process_last_error(const struct bh_process *process)
{
    if (!process->log_path || !g_file_test(process->log_path, G_FILE_TEST_IS_REGULAR))
        return NULL;
    int fd = open(process->log_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    char tail[LOG_TAIL_BYTES + 1];
    off_t size = lseek(fd, 0, SEEK_END);
    ssize_t length = pread(fd, tail, LOG_TAIL_BYTES, MAX(size - LOG_TAIL_BYTES, 0));
    close(fd);
    tail[MAX(length, 0)] = '\0';
    const char *line = strrchr(g_strchomp(tail), '\n');
    const char *mark = strstr(line ? line : tail, LOG_ERROR_MARK);
    return mark ? g_strdup(mark + strlen(LOG_ERROR_MARK)) : NULL;
}
