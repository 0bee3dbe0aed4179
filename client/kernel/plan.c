/* Answering PLAN: how far to plan, and the core's plan in the module's terms. */
#include "client/core/plan.h"

#include "client/kernel/calls.h"
#include "client/kernel/route.h"

#include <sodium.h>
#include <unistd.h>

#define RANDOM_BYTES BH_MIB /* a read out of the blue is planned to the next multiple */
#define FIRST_AHEAD_BYTES (4 * BH_MIB)
#define MAX_AHEAD_BYTES (BH_KERNEL_PLAN_MAX_PIECES * BH_MIB)
#define AHEAD_GROWTH 4
/* The module cannot read around a silent server, so it does not wait as long as the fleet would. */
#define SILENT_HEDGES 4

#define ANSWER_MAX_BYTES                                                                           \
    (sizeof(struct bh_kernel_plan) + BH_KERNEL_PLAN_MAX_PIECES * sizeof(struct bh_kernel_piece))

struct draft {
    const struct bh_keys *keys;
    const struct bh_fleet_view *view; /* NULL if the module can read nothing */
    struct bh_kernel_plan *answer;
    uint64_t end;
};

static uint64_t page_start(uint64_t offset)
{
    return offset - offset % (uint64_t)getpagesize();
}

/* Each piece costs a key, and any write makes it void. So a reader has to earn a long plan. */
static void choose_range(const struct bh_upcall *call, struct bh_plan *plan)
{
    uint64_t offset = call->said.offset;
    uint64_t last_end = call->ticket->plan_end;
    uint64_t last_bytes = last_end - MIN(call->ticket->plan_offset, last_end);
    bool continues = last_bytes && offset <= last_end && last_end - offset <= last_bytes / 2;
    plan->sequential = !plan->for_storing && (continues || offset == 0);
    uint64_t ahead_bytes = continues ? AHEAD_GROWTH * last_bytes : FIRST_AHEAD_BYTES;
    uint64_t length = MAX(call->said.length, plan->sequential ? ahead_bytes : 1);
    plan->offset = page_start(offset);
    plan->end = offset + MIN(length, MAX_AHEAD_BYTES) + RANDOM_BYTES - 1;
    plan->end -= plan->end % RANDOM_BYTES;
}

static bool is_full(const struct draft *draft)
{
    return draft->answer->count == BH_KERNEL_PLAN_MAX_PIECES;
}

static void add_plain(struct draft *draft, enum bh_kernel_piece_kind kind, uint64_t length)
{
    struct bh_kernel_plan *answer = draft->answer;
    if (answer->count && answer->pieces[answer->count - 1].kind == kind)
        answer->pieces[answer->count - 1].length += length;
    else
        answer->pieces[answer->count++] = (struct bh_kernel_piece){.length = length, .kind = kind};
    draft->end += length;
}

/* Under XTS a unit is all payload. */
static void add_stored(struct draft *draft, const struct bh_stretch *stretch)
{
    uint32_t shard_units = bh_geometry_shard_units(&stretch->geometry);
    uint32_t shard_bytes = shard_units * BH_UNIT_BYTES;
    uint32_t place = stretch->first_unit * BH_UNIT_BYTES + stretch->skip; /* in the chunk */
    for (uint32_t end = place + stretch->length; place < end && !is_full(draft);) {
        uint32_t unit = place / BH_UNIT_BYTES;
        uint32_t length = MIN(end - place, shard_bytes - place % shard_bytes);
        struct bh_kernel_piece *piece = &draft->answer->pieces[draft->answer->count];
        *piece = (struct bh_kernel_piece){
            .length = length,
            .kind = BH_KERNEL_STORED,
            .skip = place % BH_UNIT_BYTES,
            .first_unit = unit % shard_units,
            .first_number = stretch->first_number + (unit - stretch->first_unit),
        };
        if (bh_kernel_route_read(draft->view, &stretch->geometry, unit / shard_units,
                                 &piece->route) == 0) {
            bh_cipher_xts_key(draft->keys, stretch->salt, piece->key);
            draft->answer->count++;
            draft->end += length;
        } else {
            add_plain(draft, BH_KERNEL_ASK, length);
        }
        place += length;
    }
}

/* The module fills whole pages, each by one plan. */
static void end_on_page(struct draft *draft)
{
    struct bh_kernel_plan *answer = draft->answer;
    uint64_t end = page_start(draft->end);
    if (draft->end >= answer->size || end <= answer->offset)
        return;
    while (draft->end > end) {
        struct bh_kernel_piece *last = &answer->pieces[answer->count - 1];
        uint64_t cut = MIN(last->length, draft->end - end);
        last->length -= cut;
        draft->end -= cut;
        answer->count -= !last->length;
    }
}

static void add_parts(struct draft *draft, const struct bh_plan *plan)
{
    for (uint32_t i = 0; i < plan->count && !is_full(draft); i++) {
        const struct bh_plan_part *part = &plan->parts[i];
        if (!part->needs_read && !part->stretch.unit_count)
            add_plain(draft, BH_KERNEL_HOLE, part->stretch.length);
        else if (part->needs_read || !draft->view)
            add_plain(draft, BH_KERNEL_ASK, part->stretch.length);
        else
            add_stored(draft, &part->stretch);
    }
    end_on_page(draft);
}

static void answer_with(struct bh_upcall *call, const struct bh_plan *plan)
{
    const struct bh_fleet_timing *timing = bh_fleet_timing(plan->fleet);
    g_autofree struct bh_kernel_plan *answer = g_malloc(ANSWER_MAX_BYTES);
    *answer = (struct bh_kernel_plan){
        .size = plan->size_bytes,
        .offset = plan->offset,
        .valid_ms = plan->valid_ms,
        .silence_ms = MIN(timing->silence_ms, SILENT_HEDGES * timing->hedge_ms),
        .flags = plan->for_storing ? BH_KERNEL_EXCLUSIVE : 0,
    };
    struct bh_fleet_view view;
    bool routes = bh_cipher_is_xts(plan->keys) && bh_fleet_open_view(plan->fleet, &view) == 0;
    struct draft draft = {plan->keys, routes ? &view : NULL, answer, plan->offset};
    add_parts(&draft, plan);
    if (routes)
        bh_fleet_close_view(&view);

    call->ticket->plan_offset = plan->offset;
    call->ticket->plan_end = draft.end;
    bh_upcall_answer(call, (int64_t)(sizeof *answer + answer->count * sizeof answer->pieces[0]),
                     answer);
    sodium_memzero(answer, ANSWER_MAX_BYTES);
}

int bh_upcall_plan(struct bh_upcall *call)
{
    if (call->said.offset > BH_FILE_MAX_BYTES)
        return -EINVAL;
    g_autofree struct bh_plan *plan = g_new(struct bh_plan, 1);
    plan->for_storing = call->said.flags & BH_KERNEL_EXCLUSIVE;
    choose_range(call, plan);
    int rc = bh_client_plan(call->kernel->mount->client, &call->caller, call->ticket->handle, plan);
    if (rc == 0)
        answer_with(call, plan);
    return rc;
}
