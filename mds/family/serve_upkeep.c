/* What backups and checks ask of a family. */
#include "mds/family/calls.h"

#include "mds/family/kin.h"
#include "mds/family/pins.h"
#include "mds/family/shares.h"

#include <inttypes.h>

#define CAPABILITY_BYTES 32
#define VERB(name) BH__UPKEEP_REQUEST__VERB__##name

static int open_reader(struct bh_family *family, struct bh_served_call *call,
                       Bh__UpkeepReply *reply)
{
    /* A reader sees only what is synced. Its reply still waits for the release of that. */
    bh_family_sync_and_send(family);
    return bh_readers_open(&family->upkeep->readers, family->store, family->info->family,
                           call->peer, family->now_ms, &reply->reader, &call->error);
}

static int pin(struct bh_family *family, struct bh_served_call *call, Bh__UpkeepReply *reply)
{
    const Bh__UpkeepRequest *request = call->request->upkeep;
    if (family->upkeep->record.held)
        return bh_fail(&call->error, -EBUSY, BH_UPKEEP_HELD);
    int result = bh_pins_add(family, request->backup, request->life_sec);
    if (result == -EEXIST)
        return bh_fail(&call->error, result, "that backup is finished: make a new one");
    if (result)
        return bh_fail(&call->error, result, "the volume has %d pins: delete some backups",
                       BH_FAMILY_MAX_PINS);
    reply->tick = family->upkeep->record.clock;
    return open_reader(family, call, reply);
}

static int read_piece(struct bh_family *family, struct bh_served_call *call, Bh__UpkeepReply *reply)
{
    g_autofree uint8_t *piece = NULL;
    int result = bh_readers_read(&family->upkeep->readers, call->request->upkeep, family->now_ms,
                                 reply, &call->error);
    if (result)
        return result;
    piece = reply->piece.data;
    reply->piece.data = bh_arena_copy(&family->outbox.arena, piece, reply->piece.len);
    return 0;
}

static void list_pins(struct bh_family *family, Bh__UpkeepReply *reply)
{
    struct bh_arena *arena = &family->outbox.arena;
    for (guint i = 0; i < family->upkeep->pins->len; i++) {
        const struct bh_pin *pin = &g_array_index(family->upkeep->pins, struct bh_pin, i);
        Bh__Pin listed = BH__PIN__INIT;
        listed.backup = pin->backup;
        listed.kept = !pin->record.expires_sec;
        BH_ARENA_APPEND(arena, reply, pins, BH_ARENA_CLONE(arena, listed));
    }
    reply->retained_bytes = family->upkeep->record.retained_units * BH_UNIT_BYTES;
}

static void grant_reading(struct bh_family *family, uint64_t map_epoch, Bh__UpkeepReply *reply)
{
    const struct bh_realm_link *link = family->setting->link;
    struct bh_arena *arena = &family->outbox.arena;
    Bh__Capability capability = BH__CAPABILITY__INIT;
    capability.token.len = capability.secret.len = CAPABILITY_BYTES;
    capability.token.data = bh_arena_allocate(arena, CAPABILITY_BYTES);
    capability.secret.data = bh_arena_allocate(arena, CAPABILITY_BYTES);
    link->mint(link->realm, family->info->family, BH_WIRE_SCRUB, 0, true, 0, capability.token.data,
               capability.secret.data);
    reply->capability = BH_ARENA_CLONE(arena, capability);
    size_t length;
    g_autofree uint8_t *map = link->map(link->realm, family->info->family, map_epoch, &length);
    if (map)
        reply->map = (ProtobufCBinaryData){length, bh_arena_copy(arena, map, length)};
}

static int ask(struct bh_family *family, struct bh_served_call *call, Bh__UpkeepReply *reply)
{
    const Bh__UpkeepRequest *request = call->request->upkeep;
    if (request->n_chunks > BH_UPKEEP_MAX_CHUNKS)
        return bh_fail(&call->error, -E2BIG, "ask about at most %d chunks", BH_UPKEEP_MAX_CHUNKS);
    reply->chunks = bh_arena_allocate(&family->outbox.arena, request->n_chunks * sizeof(uint64_t));
    for (size_t i = 0; i < request->n_chunks; i++) {
        int held = bh_shares_is_held(family, request->chunks[i]);
        if (held < 0)
            return held;
        if (held)
            reply->chunks[reply->n_chunks++] = request->chunks[i];
    }
    grant_reading(family, request->map_epoch, reply);
    return 0;
}

/* The backup knows of no later use, so the janitor would take its volumes for abandoned. */
static void resume(struct bh_family *family)
{
    GHashTableIter branches;
    g_hash_table_iter_init(&branches, family->branches);
    for (struct bh_branch *branch;
         family->upkeep->record.held && g_hash_table_iter_next(&branches, NULL, (void **)&branch);)
        bh_kin_note_use(family, branch);
    bh_pins_end_hold(family);
}

static int serve_verb(struct bh_family *family, struct bh_served_call *call, Bh__UpkeepReply *reply)
{
    const Bh__UpkeepRequest *request = call->request->upkeep;
    switch (request->verb) {
    case VERB(LIST):
        list_pins(family, reply);
        return 0;
    case VERB(OPEN):
        return open_reader(family, call, reply);
    case VERB(READ):
        return read_piece(family, call, reply);
    case VERB(RESUME):
        resume(family);
        return 0;
    case VERB(PIN):
        return pin(family, call, reply);
    case VERB(KEEP):
        if (!bh_pins_keep(family, request->backup, request->tick))
            return 0;
        return bh_fail(&call->error, -ETIME, BH_UPKEEP_LAPSED, request->backup);
    case VERB(UNPIN):
        bh_pins_remove(family, request->backup);
        return 0;
    case VERB(ASK):
        return ask(family, call, reply);
    default:
        return bh_fail(&call->error, -EOPNOTSUPP, "the MDS does not know this request: upgrade it");
    }
}

int bh_serve_upkeep(struct bh_family *family, struct bh_served_call *call, Bh__Reply *reply)
{
    Bh__UpkeepReply upkeep = BH__UPKEEP_REPLY__INIT;
    int result = serve_verb(family, call, &upkeep);
    upkeep.realm = family->info->realm;
    upkeep.family = family->info->family;
    if (!result)
        result = bh_serve_key_reference(family, &upkeep.key_reference);
    upkeep.held = family->upkeep->record.held != 0;
    reply->upkeep = BH_ARENA_CLONE(&family->outbox.arena, upkeep);
    return result;
}
