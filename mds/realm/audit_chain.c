/* The audit log's chains in the realm's store. */
#include "mds/realm/audit_log.h"

#include "common/unknown_fields.h"
#include "mds/store/store.h"

#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#define CLOCK_SLACK_MS 60000 /* a smaller step back, as after a failover, is smoothed over */

struct key {
    char bytes[2 + BH_AUDIT_NAME_BYTES];
    size_t length;
};

static const struct key state_key = {"As", 2};

static struct key numbered_key(char kind, uint64_t first, uint64_t second, size_t count)
{
    struct key key = {{'A', kind}, 2 + count * sizeof first};
    const uint64_t numbers[] = {GUINT64_TO_BE(first), GUINT64_TO_BE(second)};
    memcpy(key.bytes + 2, numbers, sizeof numbers);
    return key;
}

static struct key chain_key(uint64_t id)
{
    return numbered_key('c', id, 0, 1);
}

static struct key entry_key(uint64_t chain, uint64_t seq)
{
    return numbered_key('e', chain, seq, 2);
}

static struct key name_key(const char *tenant)
{
    struct key key = {"An", 2 + strnlen(tenant, BH_AUDIT_NAME_BYTES)};
    memcpy(key.bytes + 2, tenant, key.length - 2);
    return key;
}

static void *damaged(struct bh_realm *realm)
{
    bh_store_stop(realm->store, "a record of the audit log is missing or malformed");
    return NULL;
}

static void *get(struct bh_realm *realm, struct key key, const ProtobufCMessageDescriptor *type)
{
    g_autoptr(GBytes) value = NULL;
    if (bh_store_get(realm->store, BH_STORE_FAMILY_DB, (struct bh_slice){key.bytes, key.length},
                     &value))
        return NULL;
    void *message = protobuf_c_message_unpack(type, NULL, g_bytes_get_size(value),
                                              g_bytes_get_data(value, NULL));
    /* It is still returned, but a stopped store commits nothing that is made of it. */
    if (message && bh_unknown_fields_found(message))
        bh_store_stop(realm->store,
                      "a record of the audit log has a newer format: upgrade bulkhead-mds");
    return message ? message : damaged(realm);
}

static void put(struct bh_realm *realm, struct key key, const ProtobufCMessage *message)
{
    g_autofree uint8_t *packed = g_malloc(protobuf_c_message_get_packed_size(message) + 1);
    bh_store_put(realm->store, BH_STORE_FAMILY_DB, (struct bh_slice){key.bytes, key.length},
                 (struct bh_slice){packed, protobuf_c_message_pack(message, packed)});
    realm->audit->staged = true;
}

static void drop(struct bh_realm *realm, struct key key)
{
    bh_store_delete(realm->store, BH_STORE_FAMILY_DB, (struct bh_slice){key.bytes, key.length});
}

Bh__AuditState *bh_audit_state_load(struct bh_realm *realm)
{
    return get(realm, state_key, &bh__audit_state__descriptor);
}

void bh_audit_state_save(struct bh_realm *realm, const Bh__AuditState *state)
{
    put(realm, state_key, &state->base);
    Bh__AuditState *saved = bh_audit_state_load(realm);
    if (!saved)
        return;
    bh__audit_state__free_unpacked(realm->audit->state, NULL);
    realm->audit->state = saved;
}

Bh__AuditChain *bh_audit_chain_load(struct bh_realm *realm, uint64_t id)
{
    g_autoptr(Bh__AuditChain) chain = get(realm, chain_key(id), &bh__audit_chain__descriptor);
    if (chain ? chain->id != id || chain->head.len != BH_AUDIT_HASH_BYTES ||
                    chain->expired > chain->last || chain->last > INT64_MAX
              : id == BH_AUDIT_WHOLE)
        return damaged(realm);
    return g_steal_pointer(&chain);
}

Bh__AuditChain *bh_audit_chain_find(struct bh_realm *realm, const char *tenant)
{
    g_autoptr(Bh__AuditChain) link = get(realm, name_key(tenant), &bh__audit_chain__descriptor);
    if (!link)
        return NULL;
    Bh__AuditChain *chain = link->id ? bh_audit_chain_load(realm, link->id) : NULL;
    return chain ? chain : damaged(realm);
}

/* Its first record follows a random hash, so no two chains have a line in common. */
static void start_chain(struct bh_realm *realm, uint64_t id, const char *tenant, int64_t after_ms)
{
    uint8_t origin[BH_AUDIT_HASH_BYTES];
    randombytes_buf(origin, sizeof origin);
    Bh__AuditChain chain = BH__AUDIT_CHAIN__INIT;
    chain.id = id;
    chain.tenant = (char *)tenant;
    chain.head = (ProtobufCBinaryData){sizeof origin, origin};
    chain.after_ms = after_ms;
    chain.restores = realm->audit->state->restores;
    put(realm, chain_key(id), &chain.base);
}

void bh_audit_chain_start_whole(struct bh_realm *realm)
{
    start_chain(realm, BH_AUDIT_WHOLE, "", 0);
}

Bh__AuditChain *bh_audit_chain_open(struct bh_realm *realm, const char *tenant)
{
    g_autoptr(Bh__AuditChain) chain = bh_audit_chain_find(realm, tenant);
    if (!chain || chain->closed) {
        Bh__AuditChain link = BH__AUDIT_CHAIN__INIT;
        while (link.id == BH_AUDIT_WHOLE)
            randombytes_buf(&link.id, sizeof link.id);
        start_chain(realm, link.id, tenant, chain ? chain->last_ms : 0);
        put(realm, name_key(tenant), &link.base);
        return bh_audit_chain_load(realm, link.id);
    }
    if (chain->restores != realm->audit->state->restores) {
        chain->restores = realm->audit->state->restores;
        g_autoptr(Bh__AuditEvent) event = bh_audit_event_new(NULL, "audit.restore");
        bh_audit_event_set(&event->tenant, tenant, BH_AUDIT_NAME_BYTES);
        bh_audit_append(realm, chain, event);
    }
    return g_steal_pointer(&chain);
}

void bh_audit_chain_close(struct bh_realm *realm, const char *tenant)
{
    g_autoptr(Bh__AuditChain) chain = bh_audit_chain_find(realm, tenant);
    if (!chain)
        return;
    chain->closed = true;
    put(realm, chain_key(chain->id), &chain->base);
}

static void extend(struct bh_realm *realm, Bh__AuditChain *chain, const char *members,
                   Bh__AuditEntry entry)
{
    uint8_t signature[BH_AUDIT_SIGNATURE_BYTES];
    GString *open = bh_audit_line_open(++chain->last, members, chain->head.data);
    bh_audit_line_sign(open, realm->audit->keys->secret, signature);
    g_autofree char *line = bh_audit_line_close(open, signature);
    bh_assert(strlen(line) <= BH_AUDIT_LINE_MAX_BYTES);
    entry.prev = chain->head;
    entry.signature = (ProtobufCBinaryData){sizeof signature, signature};
    put(realm, entry_key(chain->id, chain->last), &entry.base);
    bh_audit_line_hash(line, strlen(line), chain->head.data);
    chain->last_ms = entry.time_ms;
    put(realm, chain_key(chain->id), &chain->base);
}

void bh_audit_append(struct bh_realm *realm, Bh__AuditChain *chain, const Bh__AuditEvent *event)
{
    g_autoptr(Bh__AuditChain) whole = bh_audit_chain_load(realm, BH_AUDIT_WHOLE);
    if (!whole)
        return;
    Bh__AuditEntry entry = BH__AUDIT_ENTRY__INIT;
    entry.time_ms = g_get_real_time() / 1000;
    if (whole->last_ms > entry.time_ms && whole->last_ms < entry.time_ms + CLOCK_SLACK_MS)
        entry.time_ms = whole->last_ms;
    g_autofree char *members = bh_audit_event_members(event, entry.time_ms);
    if (chain) {
        Bh__AuditEntry link = entry;
        link.whole_seq = whole->last + 1;
        extend(realm, chain, members, link);
        entry.chain = chain->id;
    }
    entry.members = members;
    extend(realm, whole, members, entry);
}

Bh__AuditEntry *bh_audit_entry_load(struct bh_realm *realm, uint64_t chain, uint64_t seq)
{
    g_autoptr(Bh__AuditEntry) entry =
        get(realm, entry_key(chain, seq), &bh__audit_entry__descriptor);
    if (!entry || entry->prev.len != BH_AUDIT_HASH_BYTES ||
        entry->signature.len != BH_AUDIT_SIGNATURE_BYTES)
        return damaged(realm);
    return g_steal_pointer(&entry);
}

char *bh_audit_line_load(struct bh_realm *realm, uint64_t chain, uint64_t seq)
{
    g_autoptr(Bh__AuditEntry) entry = bh_audit_entry_load(realm, chain, seq);
    g_autoptr(Bh__AuditEntry) linked =
        entry && chain != BH_AUDIT_WHOLE
            ? bh_audit_entry_load(realm, BH_AUDIT_WHOLE, entry->whole_seq)
            : NULL;
    const Bh__AuditEntry *content = chain == BH_AUDIT_WHOLE ? entry : linked;
    return entry && content
               ? bh_audit_line_close(bh_audit_line_open(seq, content->members, entry->prev.data),
                                     entry->signature.data)
               : NULL;
}

/* Both chains have their records in one order, so the oldest of all is the tenant's oldest. */
static void expire_from_tenant(struct bh_realm *realm, uint64_t id)
{
    g_autoptr(Bh__AuditChain) chain = bh_audit_chain_load(realm, id);
    if (!chain) {
        damaged(realm);
        return;
    }
    drop(realm, entry_key(id, ++chain->expired));
    if (!chain->closed || chain->expired < chain->last) {
        put(realm, chain_key(id), &chain->base);
        return;
    }
    g_autoptr(Bh__AuditChain) latest = bh_audit_chain_find(realm, chain->tenant);
    if (latest && latest->id == id)
        drop(realm, name_key(chain->tenant));
    drop(realm, chain_key(id));
}

unsigned bh_audit_expire(struct bh_realm *realm, int64_t cutoff_ms, unsigned max_records)
{
    g_autoptr(Bh__AuditChain) whole = bh_audit_chain_load(realm, BH_AUDIT_WHOLE);
    unsigned count = 0;
    for (; whole && count < max_records && whole->expired < whole->last; count++) {
        g_autoptr(Bh__AuditEntry) entry =
            bh_audit_entry_load(realm, BH_AUDIT_WHOLE, whole->expired + 1);
        if (!entry || entry->time_ms >= cutoff_ms)
            break;
        drop(realm, entry_key(BH_AUDIT_WHOLE, ++whole->expired));
        if (entry->chain != BH_AUDIT_WHOLE)
            expire_from_tenant(realm, entry->chain);
    }
    if (count)
        put(realm, chain_key(BH_AUDIT_WHOLE), &whole->base);
    return count;
}
