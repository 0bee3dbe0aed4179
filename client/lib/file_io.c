/* Reads and writes that block their thread. */
#include "client/lib/file.h"
#include "common/op.h"

#include <fcntl.h>
#include <string.h>

int bh_file_check_io(const struct bulkhead_file *file, bool write, const void *buffer,
                     uint64_t length, uint64_t offset)
{
    if (file->access == (write ? O_RDONLY : O_WRONLY))
        return -EBADF;
    if ((length && !buffer) || length > BH_FILE_MAX_BYTES || offset > BH_FILE_MAX_BYTES)
        return -EINVAL;
    if (length > BH_FILE_MAX_BYTES - offset)
        return write ? -EFBIG : -EINVAL;
    return 0;
}

struct landing {
    uint8_t *buffer;
    size_t length;
};

static void deliver(void *context, const void *data, size_t length)
{
    struct landing *landing = context;
    if (length)
        memcpy(landing->buffer, data, length);
    landing->length = length;
}

int64_t bh_file_read(struct bh_actor *actor, struct bulkhead_file *file, uint8_t *buffer,
                     uint64_t length, uint64_t offset, uint64_t done)
{
    while (done < length) {
        size_t wanted = MIN(length - done, BH_IO_MAX_BYTES);
        struct landing landing = {buffer + done, 0};
        int rc = actor->caller.gives_up(&actor->caller)
                     ? -EINTR
                     : bh_client_read(actor->client, &actor->caller, file->handle, offset + done,
                                      wanted, 0, deliver, &landing);
        if (rc < 0)
            return rc;
        done += landing.length;
        if (landing.length < wanted)
            break;
    }
    return (int64_t)done;
}

int64_t bh_file_write(struct bh_actor *actor, struct bulkhead_file *file, const uint8_t *buffer,
                      uint64_t length, uint64_t offset)
{
    uint64_t done = 0;
    ssize_t step = 0;
    while (done < length && step >= 0) {
        step = actor->caller.gives_up(&actor->caller)
                   ? -EINTR
                   : bh_client_write(actor->client, &actor->caller, file->handle, offset + done,
                                     buffer + done, MIN(length - done, BH_IO_MAX_BYTES),
                                     file->write_flags & ~(unsigned)BH_IO_SYNC);
        done += (uint64_t)MAX(step, 0);
    }
    if (done && (file->write_flags & BH_IO_SYNC)) {
        int rc = bh_client_sync_file(actor->client, &actor->caller, file->handle);
        if (rc < 0)
            return rc;
    }
    /* What went before an error may have been lost with it. */
    bool kept = step >= 0 || (step != -EIO && bh_client_check(actor->client, file->handle) == 0);
    return done && kept ? (int64_t)done : step;
}

int64_t bulkhead_pread(struct bulkhead_file *file, void *buffer, uint64_t length, uint64_t offset)
{
    BH_ENTRY;
    int64_t result = bh_entry_check(&call, file, BH_ENTRY_FILE);
    if (result < 0)
        return result;
    struct bh_actor actor = bh_actor_of(file->volume);
    result = bh_file_check_io(file, false, buffer, length, offset);
    if (result == 0)
        result = bh_file_read(&actor, file, buffer, length, offset, 0);
    return bh_entry_result(result, "read the file", NULL);
}

int64_t bulkhead_pwrite(struct bulkhead_file *file, const void *buffer, uint64_t length,
                        uint64_t offset)
{
    BH_ENTRY;
    int64_t result = bh_entry_check(&call, file, BH_ENTRY_FILE);
    if (result < 0)
        return result;
    struct bh_actor actor = bh_actor_of(file->volume);
    result = bh_file_check_io(file, true, buffer, length, offset);
    if (result == 0)
        result = bh_file_write(&actor, file, buffer, length, offset);
    return bh_entry_result(result, "write to the file", NULL);
}

int64_t bulkhead_copy(struct bulkhead_file *from, uint64_t from_offset, struct bulkhead_file *to,
                      uint64_t to_offset, uint64_t length, uint32_t flags)
{
    BH_ENTRY;
    int64_t result =
        bh_entry_check(&call, from, BH_ENTRY_FILE) ?: bh_entry_check(&call, to, BH_ENTRY_FILE);
    if (result < 0)
        return result;
    if (flags || from->volume != to->volume)
        return bh_entry_refuse("give two files of one connection, and no flags");
    struct bh_actor actor = bh_actor_of(to->volume);
    if (to->write_flags & BH_IO_APPEND)
        result = -EBADF;
    else
        result = bh_client_copy(actor.client, &actor.caller,
                                (struct bh_place){.handle = from->handle, .offset = from_offset},
                                (struct bh_place){.handle = to->handle, .offset = to_offset},
                                length, to->write_flags);
    return bh_entry_result(result, "copy to the file", NULL);
}
