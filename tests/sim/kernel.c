#include "tests/sim/kernel.h"

#include "tests/sim/watch.h"

static void enter_daemon(void)
{
    fiber_set_in_kernel(false);
    fiber_sleep(0);
}

static int leave_daemon(int result)
{
    fiber_set_in_kernel(true);
    return result;
}

static void note_hit(const struct host *host, enum event event)
{
    sim_saw(event);
    if (sim.now_ms < host->process.thaw_ms)
        sim_saw(SAW_HIT_WHILE_FROZEN);
}

/* The lock only keeps invalidations out: the daemon has to cope with any mix of calls. */
static void lock_directory(struct host *host, struct place place)
{
    host->kernel[place.directory].directory_calls++;
}

static void unlock_directory(struct host *host, struct place place, struct timed_value name)
{
    struct kernel_inode *directory = &host->kernel[place.directory];
    directory->names[place.name] = name;
    if (--directory->directory_calls == 0)
        fiber_wake(directory);
}

uint32_t kernel_lookup(struct host *host, struct place place)
{
    const struct timed_value *name = &host->kernel[place.directory].names[place.name];
    if (name->until_ms > host_now_ms(host)) {
        note_hit(host, SAW_NAME_HIT);
        return name->value;
    }
    lock_directory(host, place);
    enter_daemon();
    struct found found = client_lookup(host, place);
    leave_daemon(0);
    unlock_directory(host, place, found.ino);
    host->kernel[found.ino.value].size = found.size;
    return found.ino.value;
}

static void finish_open(struct host *host, const struct handle *handle)
{
    if (!handle->inode || handle->keep_pages)
        return;
    struct kernel_inode *file = &host->kernel[handle->inode->ino];
    for (uint32_t cell = 0; cell < CELLS; cell++) {
        if (file->pages[cell].state == PRESENT)
            file->pages[cell].state = ABSENT;
    }
}

int kernel_create(struct host *host, struct place place, struct handle *handle,
                  struct change **change)
{
    lock_directory(host, place);
    enter_daemon();
    int result = client_create(host, place, handle, change);
    finish_open(host, handle);
    unlock_directory(host, place, (struct timed_value){0});
    return leave_daemon(result);
}

int kernel_remove(struct host *host, struct place place, struct change **change)
{
    lock_directory(host, place);
    enter_daemon();
    int result = client_remove(host, place, change);
    unlock_directory(host, place, (struct timed_value){0});
    if (result == 0)
        kernel_drop_attr(host, (*change)->file);
    return leave_daemon(result);
}

int kernel_rename(struct host *host, struct place from, struct place to, struct change **change)
{
    lock_directory(host, from);
    lock_directory(host, to);
    enter_daemon();
    int result = client_rename(host, from, to, change);
    unlock_directory(host, from, (struct timed_value){0});
    unlock_directory(host, to, (struct timed_value){0});
    for (size_t i = 0; result == 0 && i < (*change)->edit_count; i++)
        kernel_drop_attr(host, (*change)->edits[i].ino);
    return leave_daemon(result);
}

int kernel_open(struct host *host, uint32_t ino, struct handle *handle)
{
    enter_daemon();
    int result = client_open(host, ino, handle);
    finish_open(host, handle);
    return leave_daemon(result);
}

void kernel_close(struct handle *handle)
{
    enter_daemon();
    client_close(handle);
    leave_daemon(0);
}

int kernel_stat(struct host *host, uint32_t ino, uint32_t *size)
{
    struct timed_value *cached = &host->kernel[ino].size;
    int result = 0;
    if (cached->until_ms > host_now_ms(host)) {
        note_hit(host, SAW_ATTR_HIT);
    } else {
        enter_daemon();
        struct inode *inode = inode_get(host, ino);
        result = leave_daemon(client_getattr(inode, cached));
        inode_put(inode);
    }
    *size = cached->value;
    return result;
}

int kernel_read(struct handle *handle, uint32_t cell, uint32_t *value)
{
    enter_daemon();
    return leave_daemon(client_read(handle, cell, false, value));
}

int kernel_read_mapped(struct handle *handle, uint32_t cell, uint32_t *value, bool *excused)
{
    struct host *host = handle->inode->host;
    struct kernel_inode *file = &host->kernel[handle->inode->ino];
    while (file->pages[cell].state == LOCKED)
        fiber_wait(file, NEVER);
    if (file->pages[cell].state == PRESENT) {
        note_hit(host, SAW_PAGE_HIT);
        /* Allowance: pages outlive the term of a daemon that was frozen, until it drops them. */
        *excused = file->was_frozen && (file->lease_lapsed || !watch_in_term(host));
        *value = file->pages[cell].value;
        return 0;
    }
    file->pages[cell].state = LOCKED;
    enter_daemon();
    int result = client_read(handle, cell, true, value);
    file->pages[cell].state = result ? ABSENT : PRESENT;
    file->pages[cell].value = *value;
    fiber_wake(file);
    return leave_daemon(result);
}

int kernel_write(struct handle *handle, enum change_kind kind, struct change **change)
{
    enter_daemon();
    int result = client_write(handle, kind, change);
    if (kind == APPEND)
        kernel_drop_attr(handle->inode->host, handle->inode->ino);
    return leave_daemon(result);
}

int kernel_sync(struct handle *handle)
{
    enter_daemon();
    return leave_daemon(client_sync(handle));
}

void kernel_drop_attr(struct host *host, uint32_t ino)
{
    host->kernel[ino].size.until_ms = 0;
}

void kernel_drop_pages(struct host *host, uint32_t ino, unsigned pages)
{
    struct kernel_inode *file = &host->kernel[ino];
    for (uint32_t cell = 0; cell < CELLS; cell++) {
        if (!(pages & 1U << cell))
            continue;
        while (file->pages[cell].state == LOCKED)
            fiber_wait(file, NEVER);
        file->pages[cell].state = ABSENT;
    }
    fiber_sleep(sim_between(0, 3));
}

bool kernel_drop_names(struct host *host, uint32_t ino, uint64_t until_ms)
{
    struct kernel_inode *directory = &host->kernel[ino];
    while (directory->directory_calls) {
        if (host_now_ms(host) >= until_ms)
            return false;
        fiber_wait(directory, host_true_ms(host, until_ms));
    }
    memset(directory->names, 0, sizeof directory->names);
    return true;
}

void kernel_note_freeze(struct host *host)
{
    for (uint32_t ino = 1; ino < sim.next_ino; ino++)
        host->kernel[ino].was_frozen |= host->daemon.inodes[ino].paged;
}
