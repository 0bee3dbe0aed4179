#include "tools/csi/secret.h"

#include "mds/realm/name.h"
#include "tools/csi/system.h"

#include <stddef.h>
#include <string.h>

#define LINE_MAX_BYTES 1024
#define KEY_DIGITS 64

enum shape {
    TEXT,
    LINE,
    KEY
};

/* clang-format off */
#define ENTRY(name) #name, offsetof(struct bh_csi_secret, name)
/* clang-format on */

static const struct entry {
    const char *name;
    size_t offset;
    enum shape shape;
    enum bh_csi_key_source source; /* that it chooses and belongs to; every Secret has NONE's */
    bool optional;
} entries[] = {
    {ENTRY(mds), LINE, BH_CSI_KEY_NONE, false},
    {ENTRY(authority), TEXT, BH_CSI_KEY_NONE, false},
    {ENTRY(token), LINE, BH_CSI_KEY_NONE, false},
    {ENTRY(key), KEY, BH_CSI_KEY_GIVEN, false},
    {ENTRY(master_key), KEY, BH_CSI_KEY_DERIVED, false},
    {ENTRY(kmip_name), LINE, BH_CSI_KEY_KMIP, true},
    {ENTRY(kmip_server), LINE, BH_CSI_KEY_KMIP, false},
    {ENTRY(kmip_authority), TEXT, BH_CSI_KEY_KMIP, false},
    {ENTRY(kmip_certificate), TEXT, BH_CSI_KEY_KMIP, false},
    {ENTRY(kmip_key), TEXT, BH_CSI_KEY_KMIP, false},
    {ENTRY(pkcs11_token), LINE, BH_CSI_KEY_PKCS11, false},
    {ENTRY(pkcs11_pin), LINE, BH_CSI_KEY_PKCS11, false},
};

static const char **value_of(struct bh_csi_secret *secret, const struct entry *entry)
{
    return (const char **)((char *)secret + entry->offset);
}

static int take(struct bh_csi_call *call, const struct entry *entry, char *value,
                struct bh_csi_secret *secret)
{
    g_strstrip(value);
    if (entry->shape == LINE && !bh_text_is_line(value, LINE_MAX_BYTES))
        return bh_fail(&call->error, -EINVAL,
                       "the Secret's %s is malformed: give one line of up to %d bytes", entry->name,
                       LINE_MAX_BYTES);
    if (entry->shape == KEY &&
        (strspn(value, G_CSET_DIGITS "abcdefABCDEF") != KEY_DIGITS || value[KEY_DIGITS]))
        return bh_fail(&call->error, -EINVAL,
                       "the Secret's %s is not %d hexadecimal digits: make it with 'openssl rand "
                       "-hex 32'",
                       entry->name, KEY_DIGITS);
    if (entry->source && secret->key_source && entry->source != secret->key_source)
        return bh_fail(&call->error, -EINVAL,
                       "the Secret has two sources of keys: keep one of key, master_key, kmip_* "
                       "and pkcs11_*");
    secret->key_source = entry->source ?: secret->key_source;
    *value_of(secret, entry) = *value ? value : NULL;
    return 0;
}

int bh_csi_secret_read(struct bh_csi_call *call, struct bh_csi_pairs pairs,
                       struct bh_csi_secret *secret)
{
    const struct entry *end = entries + G_N_ELEMENTS(entries);
    *secret = (struct bh_csi_secret){0};
    for (size_t i = 0; i < pairs.count; i++) {
        for (const struct entry *entry = entries; entry < end; entry++) {
            const Csi__Pair *pair = pairs.items[i];
            int rc = *pair->value && g_str_equal(pair->key, entry->name)
                         ? take(call, entry, pair->value, secret)
                         : 0;
            if (rc < 0)
                return rc;
        }
    }
    for (const struct entry *entry = entries; entry < end; entry++) {
        bool needed = !entry->optional && (!entry->source || entry->source == secret->key_source);
        if (needed && !*value_of(secret, entry))
            return bh_fail(&call->error, -EKEYREJECTED,
                           "the request has no Secret with '%s': add that, and name the Secret in "
                           "the class or the PersistentVolume",
                           entry->name);
    }
    return 0;
}

static int write_kmip(const struct bh_csi_secret *secret, const char *directory,
                      struct bh_error *error)
{
    g_autofree char *text = g_strdup_printf("name = %s\nserver = %s\nauthority = kmip-ca.pem\n"
                                            "certificate = kmip.pem\nkey = kmip.key\n",
                                            secret->kmip_name ?: "kmip", secret->kmip_server);
    return bh_csi_file_write(directory, "kmip-ca.pem", secret->kmip_authority, error)
        ?: bh_csi_file_write(directory, "kmip.pem", secret->kmip_certificate, error)
        ?: bh_csi_file_write(directory, "kmip.key", secret->kmip_key, error)
        ?: bh_csi_file_write(directory, "kmip", text, error);
}

static int write_pkcs11(const struct bh_csi_secret *secret, const char *module,
                        const char *directory, struct bh_error *error)
{
    if (!module)
        return bh_fail(error, -EPERM,
                       "the Secret names a PKCS#11 token, but the driver has no module: start it "
                       "with --pkcs11-module");
    g_autofree char *text = g_strdup_printf("token = %s\nmodule = %s\npin_file = pkcs11.pin\n",
                                            secret->pkcs11_token, module);
    return bh_csi_file_write(directory, "pkcs11.pin", secret->pkcs11_pin, error)
               ?: bh_csi_file_write(directory, "pkcs11", text, error);
}

int bh_csi_secret_write_config(struct bh_csi_call *call, const struct bh_csi_secret *secret,
                               const char *directory, const char *more)
{
    /* With any key in the Secret, an MDS that calls the volume unencrypted is not believed. */
    static const char *const lines[] = {
        [BH_CSI_KEY_NONE] = "allow_unencrypted = yes", [BH_CSI_KEY_GIVEN] = "key_directory = .",
        [BH_CSI_KEY_DERIVED] = "key_directory = .",    [BH_CSI_KEY_KMIP] = "kmip = kmip",
        [BH_CSI_KEY_PKCS11] = "pkcs11 = pkcs11",
    };
    int rc = 0;
    if (secret->key_source == BH_CSI_KEY_KMIP)
        rc = write_kmip(secret, directory, &call->error);
    if (secret->key_source == BH_CSI_KEY_PKCS11)
        rc = write_pkcs11(secret, call->driver->pkcs11_module, directory, &call->error);
    g_autofree char *text =
        g_strdup_printf("mds = %s\n%s\n%s\n", secret->mds, lines[secret->key_source], more);
    return rc ?: bh_csi_file_write(directory, "config", text, &call->error);
}
