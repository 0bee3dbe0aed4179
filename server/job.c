#include "server/job.h"

#include "common/checksum.h"
#include "server/request.h"

#include <endian.h>

uint8_t *bh_job_body(const struct bh_job *job)
{
    return job->block + bh_record_table_offset(le32toh(job->request.unit_count));
}

struct bh_wire_reply bh_job_reply(const struct bh_wire_request *request, enum bh_wire_status status)
{
    return (struct bh_wire_reply){.magic = htole32(BH_WIRE_MAGIC),
                                  .version = request->version,
                                  .status = htole16(status),
                                  .sequence = request->sequence};
}

struct bh_wire_reply bh_job_held_notice(const struct bh_wire_request *request)
{
    return bh_job_reply(&(struct bh_wire_request){.version = request->version}, BH_WIRE_HELD);
}

static enum bh_wire_status status_of(int result)
{
    switch (result) {
    case 0:
        return BH_WIRE_OK;
    case -ENOENT:
        return BH_WIRE_NO_SHARD;
    case -ENOSPC:
        return BH_WIRE_NO_SPACE;
    case -EEXIST:
        return BH_WIRE_CONFLICT;
    case -EBADMSG:
        return BH_WIRE_BAD_CHECKSUM;
    case -ESTALE:
        return BH_WIRE_STALE_MAP;
    case -EACCES:
        return BH_WIRE_DENIED;
    case -ERANGE:
        return BH_WIRE_BAD_RANGE;
    default:
        return BH_WIRE_IO_ERROR;
    }
}

static void finish(struct bh_job *job, enum bh_wire_status status)
{
    bool has_body = status == BH_WIRE_OK && job->request.op != BH_WIRE_WRITE;
    uint32_t units = has_body ? le32toh(job->request.unit_count) : 0;
    struct bh_wire_reply reply = bh_job_reply(&job->request, status);
    job->status = status;
    reply.unit_count = htole32(units);
    size_t start = bh_record_table_offset(units) - sizeof reply;
    memcpy(job->block + start, &reply, sizeof reply);
    job->reply.data = job->block + start;
    job->reply.length_bytes = bh_record_bytes(units) - start;
    job->finished(job);
}

static void on_written(struct bh_shard_write *write, int result)
{
    finish(BH_OWNER(write, struct bh_job, write), status_of(result));
}

static void on_read(struct bh_shard_read *read, int result)
{
    struct bh_job *job = BH_OWNER(read, struct bh_job, read);
    struct bh_group_key group = bh_group_of(read->key.family, le32toh(job->request.group));
    if (result == -ENOENT &&
        !bh_target_may_deny(job->target, group, le64toh(job->request.map_epoch)))
        result = -ESTALE;
    finish(job, status_of(result));
}

static void list(struct bh_job *job)
{
    const struct bh_wire_request *request = &job->request;
    uint32_t units = le32toh(request->unit_count);
    struct bh_list_query query = {
        .group = le32toh(request->group),
        .from = {le64toh(request->capability.family), le64toh(request->chunk)},
        .map_epoch = le64toh(request->map_epoch),
        .fence_epoch = le64toh(request->fence_epoch),
    };
    enum bh_wire_status status =
        bh_target_list_group(job->target, &query, job->block + bh_record_bytes(0), units);
    if (status == BH_WIRE_OK)
        bh_record_sum_units(query.from.chunk, 0, units, job->block);
    finish(job, status);
}

void bh_job_start(struct bh_job *job, struct bh_ring *ring)
{
    const struct bh_wire_request *request = &job->request;
    struct bh_record record = bh_request_record(request);
    uint32_t units = le32toh(request->unit_count);
    bh_assert(units <= job->capacity_units);

    if (request->op == BH_WIRE_LIST) {
        list(job);
    } else if (request->op == BH_WIRE_READ) {
        job->read = (struct bh_shard_read){.key = record.key,
                                           .first_unit = le32toh(request->first_unit),
                                           .unit_count = units,
                                           .block = job->block,
                                           .done = on_read};
        bh_target_read(job->target, ring, &job->read);
    } else if (bh_table_crc(bh_job_body(job), units) != le32toh(request->table_crc)) {
        finish(job, BH_WIRE_BAD_CHECKSUM);
    } else {
        job->write =
            (struct bh_shard_write){.record = record, .block = job->block, .done = on_written};
        bh_target_write(job->target, ring, &job->write);
    }
}
