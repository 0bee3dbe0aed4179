#include "tests/power/trace.h"

#include <inttypes.h>
#include <stdio.h>

#define SECTOR_BYTES 512
#define PRINTED_EVENTS 40

const char *const cut_names[] = {"dropped", "kept", "torn", "reordered", "shredded", "killed"};

static void clear_event(gpointer item)
{
    g_bytes_unref(((struct event *)item)->data);
}

GArray *trace_new(void)
{
    GArray *trace = g_array_new(false, false, sizeof(struct event));
    g_array_set_clear_func(trace, clear_event);
    return trace;
}

void trace_print(const GArray *trace, guint end)
{
    static const char *const kinds[] = {"create",   "mkdir",    "link",  "rename",  "unlink",
                                        "write",    "truncate", "punch", "grow",    "sync",
                                        "bound",    "fenced",   "sent",  "rotting", "acknowledged",
                                        "deleting", "deleted"};
    for (guint i = end - MIN(end, PRINTED_EVENTS); i < end; i++) {
        const struct event *event = trace_at(trace, i);
        fprintf(stderr, "%5u %s %u", i, kinds[event->kind], event->node);
        if (event_changes_names(event))
            fprintf(stderr, " %s (%u)", event->name, event->child);
        else if (event_changes_drive(event))
            fprintf(stderr, " at %" PRIu64 "+%" PRIu64, event->offset, event->length_bytes);
        fputc('\n', stderr);
    }
}

static void keep(GArray *left, struct event event)
{
    if (event.data)
        g_bytes_ref(event.data);
    g_array_append_val(left, event);
}

static void keep_some_sectors(GArray *left, const struct event *event, GRand *random)
{
    uint64_t end = event->offset + event->length_bytes;
    if (event->kind == EVENT_WRITE && g_rand_boolean(random))
        keep(left, (struct event){.kind = EVENT_GROW, .node = event->node, .offset = end});

    int32_t sectors = (int32_t)(event->length_bytes / SECTOR_BYTES) + 1;
    bool landed = g_rand_boolean(random);
    for (uint64_t start = event->offset, stop; start < end; start = stop, landed = !landed) {
        uint64_t run = g_rand_int_range(random, 1, sectors + 1);
        stop = MIN(end, (start / SECTOR_BYTES + run) * SECTOR_BYTES);
        if (!landed)
            continue;
        struct event piece = *event;
        piece.offset = start;
        piece.length_bytes = stop - start;
        if (event->data)
            piece.data = g_bytes_new_from_bytes(event->data, start - event->offset, stop - start);
        g_array_append_val(left, piece);
    }
}

static void keep_unsynced(GArray *left, const struct event *event, enum cut cut, GRand *random)
{
    bool any = cut == CUT_REORDERED || cut == CUT_SHREDDED;
    if (cut == CUT_DROPPED || (any && g_rand_boolean(random)))
        return;
    bool divisible = event->kind == EVENT_WRITE || event->kind == EVENT_PUNCH;
    if (divisible && (cut == CUT_TORN || cut == CUT_SHREDDED))
        keep_some_sectors(left, event, random);
    else
        keep(left, *event);
}

GArray *trace_cut(const GArray *trace, guint point, enum cut cut, GRand *random)
{
    uint32_t nodes = ROOT_NODE + 1;
    for (guint i = 0; i < point; i++)
        nodes = MAX(nodes, trace_at(trace, i)->child + 1);
    g_autofree guint *last_sync = g_new0(guint, nodes);
    for (guint i = 0; i < point; i++)
        if (trace_at(trace, i)->kind == EVENT_SYNC && trace_at(trace, i)->node < nodes)
            last_sync[trace_at(trace, i)->node] = i;

    GArray *left = trace_new();
    g_autofree bool *touched = g_new0(bool, nodes);
    for (guint i = 0; i < point; i++) {
        const struct event *event = trace_at(trace, i);
        if (event_changes_drive(event) && event->node >= nodes)
            continue; /* an earlier cut took the file's name */
        if (event_changes_drive(event) && i >= last_sync[event->node]) {
            touched[event->node] = true;
            keep_unsynced(left, event, cut, random);
        } else {
            keep(left, *event);
        }
    }
    /* What outlived one power cut outlives the next. */
    for (uint32_t node = 0; cut != CUT_KILLED && node < nodes; node++)
        if (touched[node])
            keep(left, (struct event){.kind = EVENT_SYNC, .node = node});
    return left;
}
