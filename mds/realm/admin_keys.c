/* The references to the keys that wrap a family's key. */
#include "mds/realm/admin.h"

#include "mds/realm/erase.h"
#include "mds/realm/name.h"

#include <string.h>

#define KEY_REFERENCE_MAX_BYTES 1024

static bool has_used(const Bh__FamilyRecord *family, const char *reference)
{
    for (size_t i = 0; i < family->n_other_key_references; i++) {
        if (strcmp(family->other_key_references[i], reference) == 0)
            return true;
    }
    return strcmp(family->key_reference, reference) == 0;
}

/* The message names no volume of another tenant. */
static int check_reference(struct bh_admin_call *call, const Bh__FamilyRecord *own)
{
    const char *reference = call->request->key_reference;
    if (!reference[0] || !bh_text_is_line(reference, KEY_REFERENCE_MAX_BYTES))
        return bh_fail(call->error, -EINVAL,
                       "an encrypted volume needs a key reference: give one line of text, of up to "
                       "%d bytes",
                       KEY_REFERENCE_MAX_BYTES);
    GHashTableIter ledgers;
    g_hash_table_iter_init(&ledgers, call->realm->ledgers);
    for (struct bh_ledger *other; g_hash_table_iter_next(&ledgers, NULL, (void **)&other);) {
        if (other->record == own || !has_used(other->record, reference))
            continue;
        if (strcmp(other->record->tenant, call->request->tenant) != 0)
            return bh_fail(call->error, -EINVAL,
                           "another volume already uses that key: give each volume its own");
        const Bh__VolumeRecord *volume = other->volumes->pdata[0];
        return bh_fail(call->error, -EINVAL,
                       "volume %s/%s already uses that key: give each volume its own",
                       volume->tenant, volume->name);
    }
    if (bh_realm_erase_awaits_key(call->realm, reference))
        return bh_records_check(call->realm, call->error)
                   ?: bh_fail(call->error, -EINVAL,
                              "an erasure is about to destroy that key: give the volume a new one");
    return 0;
}

int bh_admin_check_cipher(struct bh_admin_call *call)
{
    if ((uint32_t)call->request->cipher > BH__CIPHER__NO_CIPHER)
        return bh_fail(call->error, -EINVAL, "the MDS does not know that cipher: upgrade it");
    if (call->request->cipher != BH__CIPHER__NO_CIPHER)
        return check_reference(call, NULL);
    return call->request->key_reference[0]
               ? bh_fail(call->error, -EINVAL,
                         "a volume with no cipher has no key: leave the key out")
               : 0;
}

static const struct bh_ledger *find_ledger(struct bh_admin_call *call)
{
    const Bh__VolumeRecord *volume = bh_admin_find_volume(call);
    return volume ? bh_model_ledger(call->realm, volume->family) : NULL;
}

/* An old copy of the disks opens under any key that ever wrapped the family's, so all are kept. */
int bh_admin_reserve_key(struct bh_admin_call *call)
{
    const struct bh_ledger *ledger = find_ledger(call);
    if (!ledger)
        return -ENOENT;
    const Bh__FamilyRecord *found = ledger->record;
    if (found->cipher == BH__CIPHER__NO_CIPHER)
        return bh_fail(call->error, -EINVAL, "a volume with no cipher has no key to wrap");
    int status = check_reference(call, found);
    if (status < 0 || has_used(found, call->request->key_reference))
        return status;
    size_t count = found->n_other_key_references;
    if (count == BH_VOLUME_MAX_KEY_REFERENCES)
        return bh_fail(call->error, -ENOSPC,
                       "a volume's key can be rewrapped under at most %d others: copy its files to "
                       "a new volume",
                       BH_VOLUME_MAX_KEY_REFERENCES);
    Bh__FamilyRecord family = *found;
    family.other_key_references = bh_arena_take(call->arena, count + 1, sizeof(char *));
    for (size_t i = 0; i < count; i++)
        family.other_key_references[i] = found->other_key_references[i];
    family.other_key_references[family.n_other_key_references++] = call->request->key_reference;
    return bh_admin_commit(call, NULL, &family.base);
}

int bh_admin_set_key(struct bh_admin_call *call)
{
    const struct bh_ledger *ledger = find_ledger(call);
    if (!ledger)
        return -ENOENT;
    const Bh__FamilyRecord *found = ledger->record;
    Bh__FamilyRecord family = *found;
    family.key_reference = call->request->key_reference;
    if (!has_used(found, family.key_reference))
        return bh_fail(call->error, -EINVAL, "that key was never reserved: start the rewrap again");
    size_t count = found->n_other_key_references;
    family.other_key_references = bh_arena_take(call->arena, count, sizeof(char *));
    for (size_t i = 0; i < count; i++) {
        char *other = found->other_key_references[i];
        family.other_key_references[i] =
            strcmp(other, family.key_reference) == 0 ? found->key_reference : other;
    }
    bh_admin_warn_of_sharing(call, ledger, "key");
    return bh_admin_commit(call, NULL, &family.base);
}
