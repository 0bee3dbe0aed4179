/*
 * The input as an admin's request and as a node's report, to one real realm that lives through the
 * run. At the end the realm must load what it stored.
 */
#include "mds/realm/model.h"

#include <ftw.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

static char *directory, *realm_directory, *families_directory;
static struct bh_authority *authority;
static struct bh_realm *realm;
static struct bh_realm_link view;
static struct bh_families *families;

static int administer(const Bh__AdminRequest *request)
{
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__AdminReply reply = BH__ADMIN_REPLY__INIT;
    struct bh_error error = {0};
    int status = bh_realm_admin(realm, request, arena, &reply, &error);
    bh_assert(status < 0 ? error.text[0] : bh__admin_reply__get_packed_size(&reply) > 0);
    return status;
}

static int report(const char *node, const Bh__NodeReport *body)
{
    g_autoptr(GPtrArray) arena = g_ptr_array_new_with_free_func(g_free);
    Bh__NodeOrders orders = BH__NODE_ORDERS__INIT;
    int status = bh_realm_report(realm, node, 1, body, arena, &orders, NULL);
    bh_assert(status < 0 || orders.n_targets == body->n_targets);
    return status;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void finish(void)
{
    bh_families_stop(families);
    bh_realm_close(realm);
    bh_assert(bh_realm_open(realm_directory, false, authority, &realm, NULL) == 0);
    bh_realm_close(realm);
    nftw(directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* One-letter names, which the fuzzer soon finds. */
static void furnish(void)
{
    struct bh_key_pair *pair = bh_key_pair_new();
    Bh__AdminRequest request = BH__ADMIN_REQUEST__INIT;
    g_autofree uint8_t *public_key = bh_key_pair_public(pair, &request.public_key.len);
    bh_key_pair_free(pair);
    request.public_key.data = public_key;
    request.nodes = (char *[]){"a", "b"};
    request.n_nodes = 2;
    Bh__TargetReport target = BH__TARGET_REPORT__INIT;
    target.uuid = (ProtobufCBinaryData){BH_TARGET_UUID_BYTES, public_key};
    Bh__NodeReport body = BH__NODE_REPORT__INIT;
    body.address = "127.0.0.1:1";
    body.targets = (Bh__TargetReport *[]){&target};
    body.n_targets = 1;
    request.verb = BH__ADMIN_REQUEST__VERB__NODE_ADD;
    for (size_t i = 0; i < request.n_nodes; i++) {
        request.name = request.nodes[i];
        bh_assert(administer(&request) == 0 && report(request.name, &body) == 0);
    }
    request.name = request.tenant = request.storageset = request.key_reference = "a";
    request.data_shards = request.parity_shards = 1;
    const Bh__AdminRequest__Verb verbs[] = {BH__ADMIN_REQUEST__VERB__STORAGESET_CREATE,
                                            BH__ADMIN_REQUEST__VERB__TENANT_CREATE,
                                            BH__ADMIN_REQUEST__VERB__VOLUME_CREATE};
    for (size_t i = 0; i < G_N_ELEMENTS(verbs); i++) {
        request.verb = verbs[i];
        bh_assert(administer(&request) == 0);
    }
    /* A family of two, one of them half made. */
    request.verb = BH__ADMIN_REQUEST__VERB__CLONE_BEGIN;
    request.name = "b";
    request.origin_volume = request.origin_snapshot = "a";
    bh_assert(administer(&request) == 0);
}

static void start(void)
{
    bh_assert(sodium_init() >= 0);
    directory = g_dir_make_tmp("bulkhead-fuzz-XXXXXX", NULL);
    realm_directory = g_build_filename(directory, "realm", NULL);
    families_directory = g_build_filename(directory, "families", NULL);
    g_autofree char *path = g_build_filename(directory, "authority", NULL);
    bh_assert(g_mkdir_with_parents(families_directory, 0700) == 0);
    bh_assert(bh_authority_create(path, NULL) == 0 &&
              bh_authority_load(path, &authority, NULL) == 0);
    struct bh_error error;
    bh_assert(bh_realm_open(realm_directory, true, authority, &realm, &error) == 0);
    view = bh_realm_link(realm);
    struct bh_families_options options = {families_directory, 1, 10000, 60000, NULL};
    bh_assert(bh_families_start(&options, &view, &families, &error) == 0);
    bh_assert(bh_realm_load_families(realm, families, &error) == 0);
    furnish();
    bh_assert(atexit(finish) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!realm)
        start();
    Bh__AdminRequest *request = bh__admin_request__unpack(NULL, size, data);
    if (request) {
        /* The later steps of a job need ids that the fuzzer would hardly guess. */
        struct bh_volume_ids ids = bh_realm_find_volume(realm, request->tenant, request->name);
        if (!request->family) {
            request->family = ids.family;
            request->volume_id = ids.volume;
        }
        administer(request);
    }
    bh__admin_request__free_unpacked(request, NULL);
    Bh__NodeReport *body = bh__node_report__unpack(NULL, size, data);
    if (body) {
        /* Past the two checks that nearly every input would fail. */
        Bh__NodeReport plausible = *body;
        plausible.realm.len = 0;
        plausible.address = "127.0.0.1:1";
        report("a", body);
        report("b", &plausible);
    }
    bh__node_report__free_unpacked(body, NULL);
    return 0;
}
