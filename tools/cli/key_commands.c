/* Outer keys, at their providers. None of `key` calls the realm. */
#include "tools/cli/describe.h"
#include "tools/cli/report.h"
#include "tools/cli/volume_key.h"

#include <stdio.h>

typedef struct key_command {
    struct bh_settings settings;
    struct bh_keyring ring;
} key_command_t;

static void end(struct key_command *command)
{
    bh_keyring_clear(&command->ring);
    bh_settings_clear(&command->settings);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(key_command_t, end)

static int begin(const struct bh_call *call, struct key_command *command, struct bh_error *error)
{
    int rc = bh_settings_load(call->option[BH_OPTION_CONFIG], &command->settings, error);
    if (rc < 0)
        return rc;
    command->ring = bh_key_ring_of(call, &command->settings);
    command->ring.typed = true;
    return 0;
}

static int run_create(const struct bh_call *call, struct bh_error *error)
{
    const char *place = bh_call_argument(call, 0);
    g_auto(key_command_t) command = {0};
    g_autofree char *reference = NULL;
    int rc = begin(call, &command, error);
    if (rc == 0)
        rc = bh_provider_create(&command.ring, place ? place : "file", "bulkhead", &reference,
                                error);
    if (rc < 0)
        return rc;
    g_autoptr(json_t) report = json_pack("{so}", "reference", bh_describe_text(reference));
    if (call->option[BH_OPTION_JSON])
        bh_report_json(report);
    else
        puts(reference);
    return 0;
}

static int run_show(const struct bh_call *call, struct bh_error *error)
{
    const char *reference = bh_call_argument(call, 0);
    g_auto(key_command_t) command = {0};
    enum bh_key_state state = BH_KEY_PRESENT;
    int rc = begin(call, &command, error);
    if (rc < 0 || (rc = bh_provider_check(&command.ring, reference, &state, error)) < 0)
        return rc;
    struct bh_error cause;
    bool present = state == BH_KEY_PRESENT;
    bool usable = present && bh_provider_try(&command.ring, reference, &cause) == 0;
    g_autoptr(json_t) report =
        json_pack("{so ss sb so}", "reference", bh_describe_text(reference), "state",
                  present ? "present" : "gone", "usable", usable, "cause",
                  present && !usable ? bh_describe_text(cause.text) : json_null());
    bh_report_object(call, report);
    return 0;
}

static int run_delete(const struct bh_call *call, struct bh_error *error)
{
    const char *reference = bh_call_argument(call, 0);
    if (!call->option[BH_OPTION_FORCE])
        return bh_fail(error, -EPERM,
                       "a volume whose key is destroyed can never be read again: add --force if "
                       "none needs this one");
    g_auto(key_command_t) command = {0};
    enum bh_key_state state = BH_KEY_PRESENT;
    int rc = begin(call, &command, error);
    if (rc < 0 || (rc = bh_provider_check(&command.ring, reference, &state, error)) < 0)
        return rc;
    bool was_there = state == BH_KEY_PRESENT;
    rc = bh_provider_destroy(&command.ring, reference, error);
    if (rc < 0 || (rc = bh_provider_check(&command.ring, reference, &state, error)) < 0)
        return rc;
    if (state != BH_KEY_GONE)
        return bh_fail(error, -EBUSY,
                       "the provider agreed to destroy %s, but still has it: see why in its log",
                       reference);
    printf(was_there ? "Destroyed the key %s\n" : "There is no key %s\n", reference);
    return 0;
}

#define WITH BH_OPTION_BIT

const struct bh_command bh_key_commands[] = {
    {"key", "create", "[file[:NAME] | kmip[:SERVER] | pkcs11[:token=LABEL]]", 0, 1, 0,
     WITH(PASSPHRASE_FILE) | WITH(JSON), run_create,
     "Make a key for one volume, and print its reference"},
    {"key", "show", "REFERENCE", 1, 1, 0, WITH(PASSPHRASE_FILE) | WITH(JSON), run_show,
     "Say whether a key exists, and whether this host can use it"},
    {"key", "delete", "REFERENCE", 1, 1, 0, WITH(FORCE), run_delete,
     "Destroy a key at its provider"},
    {"volume", "rewrap", "TENANT/VOLUME", 1, 1, WITH(KEY),
     WITH(KEY_FILE) | WITH(PASSPHRASE_FILE) | WITH(NEW_PASSPHRASE_FILE), bh_run_volume_rewrap,
     "Wrap a volume's key under another outer key"},
    {0},
};
