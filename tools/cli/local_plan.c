#include "tools/cli/local_plan.h"

#include "common/config.h"
#include "tools/cli/files.h"
#include "tools/cli/spelling.h"

#include <inttypes.h>

#define PLAN_VERSION 1
#define MAX_SERVERS 64
#define MAX_MDS 16

static int apply_options(const struct bh_call *call, struct bh_local_plan *plan,
                         struct bh_error *error)
{
    const char *const *option = call->option;
    int rc = 0;
    if (option[BH_OPTION_MDS])
        rc = bh_spelling_number("--mds", option[BH_OPTION_MDS], 1, MAX_MDS, &plan->mds, error);
    if (rc == 0 && option[BH_OPTION_SERVERS])
        rc = bh_spelling_number("--servers", option[BH_OPTION_SERVERS], 1, MAX_SERVERS,
                                &plan->servers, error);
    if (rc == 0 && option[BH_OPTION_EC])
        rc =
            bh_spelling_code(option[BH_OPTION_EC], &plan->data_shards, &plan->parity_shards, error);
    if (rc == 0 && option[BH_OPTION_CIPHER])
        rc = bh_spelling_cipher(option[BH_OPTION_CIPHER], &plan->cipher, error);
    return rc;
}

int bh_local_plan_new(const struct bh_call *call, struct bh_local_plan *plan,
                      struct bh_error *error)
{
    *plan = (struct bh_local_plan){.mds = 1,
                                   .mds_listed = 1,
                                   .servers = 6,
                                   .data_shards = 4,
                                   .parity_shards = 2,
                                   .cipher = BH__CIPHER__AES_256_XTS};
    int rc = apply_options(call, plan, error);
    if (rc < 0)
        return rc;
    plan->members = plan->servers;
    uint32_t width = plan->data_shards + plan->parity_shards;
    if (plan->servers < width)
        return bh_fail(error, -EINVAL,
                       "the code %u+%u needs %u servers, not %" PRIu64
                       ": give --servers %u, or a narrower --ec",
                       plan->data_shards, plan->parity_shards, width, plan->servers, width);
    return 0;
}

int bh_local_plan_amend(const struct bh_call *call, struct bh_local_plan *plan,
                        struct bh_error *error)
{
    struct bh_local_plan asked = *plan;
    int rc = apply_options(call, &asked, error);
    if (rc < 0)
        return rc;
    if (asked.data_shards != plan->data_shards || asked.parity_shards != plan->parity_shards)
        return bh_fail(error, -EINVAL,
                       "this realm was made with the code %u+%u: leave out --ec, or use a new "
                       "directory",
                       plan->data_shards, plan->parity_shards);
    if (asked.cipher != plan->cipher)
        return bh_fail(error, -EINVAL,
                       "this realm was made with the cipher %s: leave out --cipher, or use a new "
                       "directory",
                       bh_spelling_cipher_name(plan->cipher));
    if (asked.servers < plan->servers)
        return bh_fail(error, -EINVAL,
                       "this realm has %" PRIu64
                       " servers and cannot shrink: leave out --servers, or use a new directory",
                       plan->servers);
    if (asked.mds < plan->mds)
        return bh_fail(error, -EINVAL,
                       "this realm has %" PRIu64
                       " MDS and cannot shrink: leave out --mds, or use a new directory",
                       plan->mds);
    *plan = asked;
    return 0;
}

int bh_local_plan_load(const char *directory, struct bh_local_plan *plan, struct bh_error *error)
{
    *plan = (struct bh_local_plan){.mds = 1, .mds_listed = 1};
    uint64_t version = 0;
    uint64_t complete = 0;
    g_autofree char *code = NULL;
    g_autofree char *cipher = NULL;
    const struct bh_config_key keys[] = {
        {"version", BH_CONFIG_NUMBER, true, &version, 1, 0},
        {"mds", BH_CONFIG_NUMBER, false, &plan->mds, 1, MAX_MDS},
        {"mds_listed", BH_CONFIG_NUMBER, false, &plan->mds_listed, 1, MAX_MDS},
        {"servers", BH_CONFIG_NUMBER, true, &plan->servers, 1, MAX_SERVERS},
        {"members", BH_CONFIG_NUMBER, true, &plan->members, 1, MAX_SERVERS},
        {"ec", BH_CONFIG_TEXT, true, &code, 0, 0},
        {"cipher", BH_CONFIG_TEXT, true, &cipher, 0, 0},
        {"complete", BH_CONFIG_NUMBER, true, &complete, 0, 1},
    };
    g_autofree char *path = g_build_filename(directory, BH_LOCAL_PLAN_FILE, NULL);
    int rc = bh_config_load(path, keys, G_N_ELEMENTS(keys), error);
    if (version > PLAN_VERSION)
        return bh_fail(error, -ENOTSUP,
                       "%s has format version %" PRIu64 ", newer than this program's %d: upgrade "
                       "Bulkhead",
                       path, version, PLAN_VERSION);
    if (rc < 0)
        return rc;
    plan->complete = complete;
    if (plan->members > plan->servers || bh_spelling_cipher(cipher, &plan->cipher, NULL) < 0 ||
        bh_spelling_code(code, &plan->data_shards, &plan->parity_shards, NULL) < 0)
        return bh_fail(error, -EINVAL, "%s is damaged: undo any change to it", path);
    return 0;
}

int bh_local_plan_store(const char *directory, const struct bh_local_plan *plan,
                        struct bh_error *error)
{
    g_autofree char *path = g_build_filename(directory, BH_LOCAL_PLAN_FILE, NULL);
    g_autofree char *text = g_strdup_printf(
        "# Kept by 'bulkhead local up'. Do not edit.\n"
        "version = %d\nmds = %" PRIu64 "\nmds_listed = %" PRIu64 "\n"
        "servers = %" PRIu64 "\nmembers = %" PRIu64 "\n"
        "ec = %u+%u\ncipher = %s\ncomplete = %d\n",
        PLAN_VERSION, plan->mds, plan->mds_listed, plan->servers, plan->members, plan->data_shards,
        plan->parity_shards, bh_spelling_cipher_name(plan->cipher), plan->complete);
    return bh_file_replace(path, text, error);
}
