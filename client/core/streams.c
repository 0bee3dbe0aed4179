#include "client/core/streams.h"

#include "common/size.h"

#include <glib.h>

#define AHEAD_MAX_BYTES (12 * BH_MIB)
/* A first read of at least this much is unlikely to be a look at the file's header. */
#define BULK_READ_BYTES (64 * BH_KIB)
/* The kernel's own read-ahead sends several requests at once, which may arrive in any order. */
#define DISORDER_READS 4
/* Among many random reads, two small ones now and then follow each other by chance. */
#define CHANCE_BYTES (512 * BH_KIB)
#define LOOK_AGAIN_BYTES (256 * BH_KIB)

static bool continues(const struct bh_stream *stream, uint64_t offset, uint64_t length)
{
    if (!stream->run_bytes)
        return false;
    uint64_t distance = offset > stream->next ? offset - stream->next : stream->next - offset;
    return distance == 0 || (stream->run_bytes > 2 * length && distance <= DISORDER_READS * length);
}

static struct bh_outlook look_ahead(struct bh_stream *stream)
{
    if (stream->next < stream->due)
        return (struct bh_outlook){.streaming = true};
    stream->due = stream->next + MIN(stream->run_bytes, LOOK_AGAIN_BYTES);
    return (struct bh_outlook){true, MIN(2 * stream->run_bytes, AHEAD_MAX_BYTES),
                               stream->first_tick, stream->lookout};
}

struct bh_outlook bh_streams_note(struct bh_streams *streams, uint64_t offset, uint64_t length)
{
    struct bh_stream *oldest = &streams->streams[0];
    for (size_t i = 0; i < BH_STREAMS; i++) {
        struct bh_stream *stream = &streams->streams[i];
        if (continues(stream, offset, length)) {
            bool sure = stream->due || stream->run_bytes >= MIN(2 * length, CHANCE_BYTES) ||
                        stream->run_bytes == stream->next;
            stream->next = MAX(stream->next, offset + length);
            stream->run_bytes += length;
            stream->used_tick = ++streams->tick;
            return sure ? look_ahead(stream) : (struct bh_outlook){0};
        }
        if (stream->used_tick < oldest->used_tick)
            oldest = stream;
    }
    uint64_t tick = ++streams->tick;
    *oldest = (struct bh_stream){
        .next = offset + length, .run_bytes = length, .used_tick = tick, .first_tick = tick};
    return offset == 0 && length >= BULK_READ_BYTES ? look_ahead(oldest) : (struct bh_outlook){0};
}

void bh_streams_looked(struct bh_streams *streams, const struct bh_outlook *outlook)
{
    for (size_t i = 0; i < BH_STREAMS; i++)
        if (streams->streams[i].first_tick == outlook->first_tick)
            streams->streams[i].lookout = outlook->lookout;
}
