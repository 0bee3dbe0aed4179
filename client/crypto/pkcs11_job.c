#include "client/crypto/pkcs11_job.h"

#include <p11-kit/p11-kit.h>
#include <string.h>

#define SLOTS_MAX 256

struct visit {
    struct bh_pkcs11_job *job;
    CK_FUNCTION_LIST *module;
    CK_SESSION_HANDLE session;
};

static int fail(const struct visit *visit, const char *action, CK_RV result)
{
    return bh_fail(&visit->job->error, -EIO,
                   "the PKCS#11 token %s could not %s: %s (0x%lx); check the token and its module",
                   visit->job->token, action, p11_kit_strerror(result), result);
}

/* The URI names the config's token, and may narrow it down further. */
static int find_slot(const struct visit *visit, CK_SLOT_ID *slot)
{
    struct bh_pkcs11_job *job = visit->job;
    CK_SLOT_ID slots[SLOTS_MAX];
    CK_ULONG count = SLOTS_MAX;
    CK_RV result = visit->module->C_GetSlotList(CK_TRUE, slots, &count);
    if (result != CKR_OK)
        return fail(visit, "be looked for", result);
    unsigned matches = 0;
    for (CK_ULONG i = 0; i < MIN(count, SLOTS_MAX); i++) {
        CK_TOKEN_INFO token;
        if (visit->module->C_GetTokenInfo(slots[i], &token) == CKR_OK &&
            p11_kit_uri_match_token_info(job->uri, &token)) {
            *slot = slots[i];
            matches++;
        }
    }
    if (matches != 1)
        return bh_fail(&job->error, -ENODEV,
                       "the PKCS#11 module %s has %u tokens that match %s: attach exactly one",
                       job->module, matches, job->reference);
    return 0;
}

static int log_in(const struct visit *visit)
{
    struct bh_pkcs11_job *job = visit->job;
    CK_RV result = visit->module->C_Login(visit->session, CKU_USER, (CK_UTF8CHAR *)job->pin->text,
                                          job->pin->length);
    if (result == CKR_PIN_INCORRECT || result == CKR_PIN_LEN_RANGE || result == CKR_PIN_INVALID)
        return bh_fail(&job->error, -EACCES,
                       "wrong PIN for the PKCS#11 token %s: correct its pin_file before trying "
                       "again, or the token may lock",
                       job->token);
    return result == CKR_OK || result == CKR_USER_ALREADY_LOGGED_IN ? 0
                                                                    : fail(visit, "log in", result);
}

static int generate(const struct visit *visit)
{
    CK_BBOOL yes = CK_TRUE;
    CK_BBOOL no = CK_FALSE;
    CK_ULONG key_bytes = BH_KEY_BYTES;
    CK_ATTRIBUTE attributes[] = {
        *p11_kit_uri_get_attribute(visit->job->uri, CKA_LABEL),
        {CKA_VALUE_LEN, &key_bytes, sizeof key_bytes},
        {CKA_TOKEN, &yes, sizeof yes},
        {CKA_PRIVATE, &yes, sizeof yes},
        {CKA_SENSITIVE, &yes, sizeof yes},
        {CKA_EXTRACTABLE, &no, sizeof no},
        {CKA_ENCRYPT, &yes, sizeof yes},
        {CKA_DECRYPT, &yes, sizeof yes},
    };
    CK_MECHANISM mechanism = {CKM_AES_KEY_GEN, NULL, 0};
    CK_OBJECT_HANDLE key;
    CK_RV result = visit->module->C_GenerateKey(visit->session, &mechanism, attributes,
                                                G_N_ELEMENTS(attributes), &key);
    return result == CKR_OK ? 0 : fail(visit, "make a key", result);
}

/* Sets the job's state. */
static int find_key(const struct visit *visit, CK_OBJECT_HANDLE *key)
{
    struct bh_pkcs11_job *job = visit->job;
    CK_ULONG count;
    CK_ATTRIBUTE *attributes = p11_kit_uri_get_attributes(job->uri, &count);
    CK_OBJECT_HANDLE found[2] = {0};
    CK_RV result = visit->module->C_FindObjectsInit(visit->session, attributes, count);
    if (result == CKR_OK) {
        result = visit->module->C_FindObjects(visit->session, found, G_N_ELEMENTS(found), &count);
        visit->module->C_FindObjectsFinal(visit->session);
    }
    if (result != CKR_OK)
        return fail(visit, "look for the key", result);
    if (count > 1)
        return bh_fail(&job->error, -EINVAL, "several keys match %s: give each its own label",
                       job->reference);
    job->state = count ? BH_KEY_PRESENT : BH_KEY_GONE;
    *key = found[0];
    return 0;
}

static int transform(const struct visit *visit, CK_OBJECT_HANDLE key)
{
    struct bh_wrapping *wrapping = visit->job->wrapping;
    struct bh_envelope *envelope = &wrapping->envelope;
    /* A token that insists on its own nonce writes it over ours. */
    CK_GCM_PARAMS gcm = {envelope->nonce, sizeof envelope->nonce, 8 * sizeof envelope->nonce,
                         wrapping->bound, wrapping->bound_bytes,  8 * sizeof envelope->tag};
    CK_MECHANISM mechanism = {CKM_AES_GCM, &gcm, sizeof gcm};
    CK_BYTE *sealed = (CK_BYTE *)envelope + offsetof(struct bh_envelope, key); /* and the tag */
    const CK_ULONG sealed_bytes = sizeof envelope->key + sizeof envelope->tag;
    CK_ULONG length = sealed_bytes;
    CK_RV result = CKR_OK;
    if (wrapping->wrap &&
        (result = visit->module->C_EncryptInit(visit->session, &mechanism, key)) == CKR_OK)
        result =
            visit->module->C_Encrypt(visit->session, wrapping->key, BH_KEY_BYTES, sealed, &length);
    if (result != CKR_OK)
        return fail(visit, "encrypt with AES-GCM", result);
    result = visit->module->C_DecryptInit(visit->session, &mechanism, key);
    if (result != CKR_OK)
        return fail(visit, "decrypt with AES-GCM", result);

    /* Some modules want as much room as the input takes. */
    CK_BYTE *opened = bh_guarded_new(sealed_bytes);
    length = sealed_bytes;
    result = visit->module->C_Decrypt(visit->session, sealed, sealed_bytes, opened, &length);
    memcpy(wrapping->opened, opened, BH_KEY_BYTES);
    bh_guarded_free(opened);
    if (result == CKR_ENCRYPTED_DATA_INVALID || (result == CKR_OK && length != BH_KEY_BYTES))
        return bh_provider_fail_wrong_key(visit->job->reference, &visit->job->error);
    return result == CKR_OK
               ? 0
               : fail(visit, "unwrap the volume's key, which may be another key's", result);
}

static int read_label(const struct visit *visit, CK_OBJECT_HANDLE key)
{
    struct bh_pkcs11_job *job = visit->job;
    CK_ATTRIBUTE label = {CKA_LABEL, job->label, sizeof job->label};
    CK_RV result = visit->module->C_GetAttributeValue(visit->session, key, &label, 1);
    if (result != CKR_OK && result != CKR_BUFFER_TOO_SMALL)
        return fail(visit, "give the key's label", result);
    job->label_bytes =
        result == CKR_OK && label.ulValueLen <= sizeof job->label ? label.ulValueLen : 0;
    return 0;
}

static int work(const struct visit *visit)
{
    struct bh_pkcs11_job *job = visit->job;
    if (job->task == BH_PKCS11_CREATE)
        return generate(visit);
    CK_OBJECT_HANDLE key = 0;
    int rc = find_key(visit, &key);
    if (rc < 0 || job->task == BH_PKCS11_CHECK)
        return rc;
    if (job->task == BH_PKCS11_TRANSFORM)
        return job->state == BH_KEY_GONE ? bh_provider_fail_gone(job->reference, &job->error)
                                         : transform(visit, key);
    if (job->state == BH_KEY_GONE)
        return 0;
    if (job->task == BH_PKCS11_READ_LABEL)
        return read_label(visit, key);
    if (!job->typed && g_strcmp0(job->plain, job->reference) != 0)
        return bh_provider_fail_alias(job->reference, &job->error);
    CK_RV result = visit->module->C_DestroyObject(visit->session, key);
    return result == CKR_OK ? 0 : fail(visit, "destroy the key", result);
}

/* Closing the last session logs out. C_Logout would end the sessions of a host program too. */
static int visit_token(struct visit *visit)
{
    enum bh_pkcs11_task task = visit->job->task;
    CK_SLOT_ID slot = 0;
    int rc = find_slot(visit, &slot);
    if (rc < 0)
        return rc;
    CK_FLAGS flags = task == BH_PKCS11_CREATE || task == BH_PKCS11_DESTROY ? CKF_RW_SESSION : 0;
    CK_RV result =
        visit->module->C_OpenSession(slot, flags | CKF_SERIAL_SESSION, NULL, NULL, &visit->session);
    if (result != CKR_OK)
        return fail(visit, "open a session", result);
    rc = log_in(visit);
    if (rc == 0)
        rc = work(visit);
    visit->module->C_CloseSession(visit->session);
    return rc;
}

int bh_pkcs11_job_run(struct bh_pkcs11_job *job)
{
    struct visit visit = {job, p11_kit_module_load(job->module, 0), 0};
    if (!visit.module)
        return bh_fail(&job->error, -ENOKEY,
                       "cannot load the PKCS#11 module %s: %s; install it, or correct its path",
                       job->module, p11_kit_message() ? p11_kit_message() : "it is not one");
    CK_RV result = p11_kit_module_initialize(visit.module);
    int rc = result == CKR_OK ? visit_token(&visit) : fail(&visit, "start", result);
    if (result == CKR_OK)
        p11_kit_module_finalize(visit.module);
    p11_kit_module_release(visit.module);
    return rc;
}
