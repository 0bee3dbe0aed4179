/* The signed statement of what was verified, what was only attested, and what nobody checked. */
#include "mds/realm/erase_state.h"

#include "mds/realm/audit.h"
#include "mds/realm/erase_format.h"

#include <inttypes.h>
#include <sodium.h>

#define OUTCOME(name) BH__ERASURE_KEY__OUTCOME__##name

static const char *const never_checked[] = {
    "Files were unlinked, and not overwritten. That does not sanitize media: their bytes may stay "
    "in free blocks, in a drive's spare area, or in a snapshot or copy of the disks.",
    "Backups of the metadata, and files from backups that were released or deleted, may exist. "
    "They "
    "hold the volume's tree and any wrapped key.",
    "Drives that had left the StorageSet, and MDS that had left the realm, before the erasure "
    "began.",
    "What the hosts that mounted the volume have kept, in memory or in copies of its files.",
    "The realm keeps this record and its audit log, which name the volume and its keys' "
    "references.",
};

static json_t *time_of(int64_t unix_sec)
{
    g_autoptr(GDateTime) moment = unix_sec ? g_date_time_new_from_unix_utc(unix_sec) : NULL;
    g_autofree char *text = moment ? g_date_time_format(moment, "%FT%TZ") : NULL;
    return text ? json_string(text) : json_null();
}

static json_t *hex_of(const uint8_t *data, size_t length)
{
    g_autofree char *text = g_malloc(2 * length + 1);
    return json_string(sodium_bin2hex(text, 2 * length + 1, data, length));
}

static json_t *id_of(uint64_t id)
{
    return json_sprintf("%016" PRIx64, id);
}

static json_t *describe_place(const Bh__ErasurePlace *place)
{
    if (place->target)
        return json_pack("{ss sI so}", "node", place->name, "target", (json_int_t)place->target,
                         "uuid", hex_of(place->uuid.data, place->uuid.len));
    return json_pack("{ss so}", "mds", place->name, "member",
                     place->member ? id_of(place->member) : json_null());
}

/* Returns those that are verified, and adds the others to `unverified`. */
static json_t *sort_places(const struct bh_realm *realm, Bh__ErasurePlace *const *places,
                           size_t count, json_t *unverified)
{
    json_t *verified = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *place = describe_place(places[i]);
        if (places[i]->verified_sec)
            json_object_set_new(place, "time", time_of(places[i]->verified_sec));
        else
            json_object_set_new(place, "cause",
                                json_string(bh_erasure_hindrance(realm, places[i])));
        json_array_append_new(places[i]->verified_sec ? verified : unverified, place);
    }
    return verified;
}

static json_t *list_verified(const struct bh_realm *realm, const Bh__ErasureRecord *record,
                             json_t *unverified)
{
    json_t *targets = sort_places(realm, record->targets, record->n_targets, unverified);
    json_t *servers = sort_places(realm, record->servers, record->n_servers, unverified);
    if (record->n_servers == 0)
        json_array_append_new(unverified,
                              json_pack("{ss ss}", "mds", "all", "cause", "none has reported yet"));
    return json_pack(
        "{s{ss so} s{ss so} s{ss so}}", "realm", "finding",
        "The realm removed the volume with its credentials and tokens, and recorded its family as "
        "dead.",
        "time", time_of(record->started_sec), "storage", "finding",
        "Each of these targets refused further reads and writes of the family, purged it, synced, "
        "looked again, and reported no pack file and no index entry of it.",
        "targets", targets, "metadata", "finding",
        "Each of these MDS stopped serving the family, which cut off its clients, purged it, "
        "synced, "
        "looked again, and reported no store, damaged copy or checkpoint of it.",
        "servers", servers);
}

static json_t *list_attested(const Bh__ErasureRecord *record, json_t *unverified)
{
    static const char *const words[] = {[OUTCOME(DESTROYED)] = "destroyed",
                                        [OUTCOME(ABSENT)] = "absent",
                                        [OUTCOME(KEPT)] = "kept",
                                        [OUTCOME(FAILED)] = "failed"};
    json_t *keys = json_array();
    for (size_t i = 0; i < record->n_keys; i++) {
        const Bh__ErasureKey *key = record->keys[i];
        if (key->outcome && (uint32_t)key->outcome < G_N_ELEMENTS(words))
            json_array_append_new(
                keys, json_pack("{ss sb ss ss ss so}", "reference", key->reference, "current",
                                i == 0, "outcome", words[key->outcome], "detail", key->detail, "by",
                                key->attested_by, "time", time_of(key->attested_sec)));
        if (!bh_erasure_key_is_settled(key))
            json_array_append_new(unverified, json_pack("{ss ss}", "key", key->reference, "cause",
                                                        "nobody has attested that it is gone"));
    }
    return json_pack("{ss so}", "note",
                     "The realm never reaches a key. These are its callers' words.", "keys", keys);
}

static size_t count_keys(const Bh__ErasureRecord *record, Bh__ErasureKey__Outcome outcome)
{
    size_t count = 0;
    for (size_t i = 0; i < record->n_keys; i++)
        count += record->keys[i]->outcome == outcome;
    return count;
}

static bool keys_are_gone(const Bh__ErasureRecord *record)
{
    return record->n_keys > 0 &&
           count_keys(record, OUTCOME(DESTROYED)) + count_keys(record, OUTCOME(ABSENT)) ==
               record->n_keys;
}

static json_t *list_unchecked(const Bh__ErasureRecord *record)
{
    json_t *list = json_array();
    const char *of_keys =
        record->n_keys == 0
            ? "The volume was not encrypted, so whatever stays on any medium is plaintext."
        : keys_are_gone(record)
            ? "Other copies of the keys, such as of a key file on another host or in a provider's "
              "backups. With one, an earlier copy of the disks can still be read."
            : "Not every key is attested to be gone. While one exists, an earlier copy of the "
              "disks "
              "can still be read.";
    json_array_append_new(list, json_string(of_keys));
    if (count_keys(record, OUTCOME(ABSENT)))
        json_array_append_new(list,
                              json_string("Who removed a key that was found absent, and how."));
    for (size_t i = 0; i < G_N_ELEMENTS(never_checked); i++)
        json_array_append_new(list, json_string(never_checked[i]));
    return list;
}

static json_t *describe_volume(const Bh__ErasureRecord *record)
{
    const char *cipher = record->cipher == BH__CIPHER__NO_CIPHER     ? "none"
                         : record->cipher == BH__CIPHER__AES_256_GCM ? "aes-256-gcm"
                                                                     : "aes-256-xts";
    json_t *backups = json_array();
    for (size_t i = 0; i < record->n_backups; i++)
        json_array_append_new(backups, id_of(record->backups[i]));
    return json_pack("{ss ss ss ss so so}", "tenant", record->tenant, "name", record->volume,
                     "storageset", record->storageset, "cipher", cipher, "created",
                     time_of(record->created_sec), "backups_in_its_time", backups);
}

char *bh_erasure_certify(const struct bh_realm *realm, const Bh__ErasureRecord *record)
{
    json_t *unverified = json_array();
    json_t *verified = list_verified(realm, record, unverified);
    json_t *attested = list_attested(record, unverified);
    json_t *statement = json_pack(
        "{si so so ss ss so ss so so so so so so so}", "version", BH_ERASURE_CERTIFICATE_VERSION,
        "id", id_of(record->family), "realm", hex_of(realm->header->id.data, realm->header->id.len),
        "state", record->completed_sec ? "complete" : "pending", "method",
        keys_are_gone(record) ? "cryptographic erase, and removal" : "removal only", "volume",
        describe_volume(record), "requested_by", record->requested_by, "started",
        time_of(record->started_sec), "completed", time_of(record->completed_sec), "issued",
        time_of(time(NULL)), "verified", verified, "attested", attested, "outstanding", unverified,
        "not_checked", list_unchecked(record));
    if (!statement)
        return NULL;
    g_autofree char *text = bh_erasure_signed_text(statement);
    uint8_t signature[crypto_sign_BYTES];
    uint8_t public_key[crypto_sign_PUBLICKEYBYTES];
    bh_realm_audit_sign(realm, text, signature, public_key);
    json_t *certificate = json_pack("{so so so}", "erasure", statement, "public_key",
                                    hex_of(public_key, sizeof public_key), "signature",
                                    hex_of(signature, sizeof signature));
    char *dumped = json_dumps(certificate, JSON_COMPACT);
    json_decref(certificate);
    return dumped;
}
