/* CreateVolume. Each step first looks at what the realm has, so a repeat goes on from anywhere. */
#include "common/log.h"
#include "tools/cli/describe.h"
#include "tools/csi/access.h"
#include "tools/csi/keys.h"
#include "tools/csi/settings.h"

struct order {
    struct bh_csi_session *session;
    struct bh_volume_name name;
    struct bh_volume_name origin; /* a snapshot; all empty unless it is a clone */
    bool bridged;                 /* that snapshot is taken for this, and deleted afterwards */
    const Csi__CapacityRange *range;
    json_t *settings;
};

static int read_source(struct bh_csi_call *call, const Csi__Source *source, struct order *order)
{
    if (!source)
        return 0;
    if (source->snapshot && !source->volume && *source->snapshot->snapshot_id)
        return bh_csi_snapshot_id_parse(source->snapshot->snapshot_id, &order->origin,
                                        &call->error);
    if (source->snapshot || !source->volume || !*source->volume->volume_id)
        return bh_fail(&call->error, -EINVAL, "the source is unclear: name a snapshot or a volume");
    order->bridged = true;
    int rc = bh_csi_volume_id_parse(source->volume->volume_id, &order->origin, &call->error);
    bh_csi_name_bridge(order->name.volume, order->origin.snapshot);
    return rc;
}

static int read_order(struct bh_csi_call *call, struct order *order)
{
    const Csi__CreateVolumeRequest *request = call->request;
    if (bh_csi_require(call, "name", *request->name) < 0 ||
        bh_csi_access_check_all(call, request->volume_capabilities,
                                request->n_volume_capabilities) < 0 ||
        bh_csi_capacity_check(call, request->capacity_range) < 0 ||
        bh_csi_settings_read(call, BH_CSI_PAIRS(request, parameters), order->settings) < 0 ||
        bh_csi_require(call, "the parameter storageset",
                       json_object_get(order->settings, "storageset")) < 0)
        return -EINVAL;
    order->range = request->capacity_range;
    bh_csi_name_fit(request->name, order->name.volume);
    return read_source(call, request->volume_content_source, order);
}

/* -EEXIST unless a volume that has the name is the one that is asked for, or becoming it. */
static int check_same(const struct order *order, const json_t *volume)
{
    struct bh_csi_call *call = order->session->call;
    const char *id = bh_text_of(volume, "name");
    g_autofree char *origin = *order->origin.snapshot ? bh_csi_id_format(&order->origin) : NULL;
    if (bh_csi_volume_is(volume, "deleted") || bh_csi_volume_is(volume, "deleting"))
        return bh_fail(&call->error, -EEXIST,
                       "a deleted volume still has the name %s: delete it and its snapshots", id);
    if (bh_csi_volume_is(volume, "stopped"))
        return bh_fail(&call->error, -EPERM, "the volume %s is stopped: see 'bulkhead status'", id);
    if (!g_str_equal(bh_text_of(volume, "origin"), origin ?: ""))
        return bh_fail(&call->error, -EEXIST,
                       "the volume %s has another source: ask for the same, or another volume", id);
    if (!origin && !bh_csi_capacity_fits(order->range, bh_number_of(volume, "quota_bytes")))
        return bh_fail(&call->error, -EEXIST,
                       "the volume %s has another size: ask for the same, or expand it", id);
    return bh_csi_settings_compare(call, order->settings, volume);
}

static int make_empty(const struct order *order, json_t **volume)
{
    struct bh_csi_session *session = order->session;
    struct bh_error *error = &session->call->error;
    bool plain = g_str_equal(bh_text_of(order->settings, "cipher"), "none");
    if (plain && session->secret.key_source != BH_CSI_KEY_NONE)
        return bh_fail(error, -EINVAL,
                       "a volume with no cipher has no key: use a Secret with none");
    g_auto(bh_volume_key_t) key = {0};
    int rc = plain ? 0 : bh_csi_key_choose(session, &order->name, &key);
    if (rc < 0)
        return rc == -ENOKEY ? -EINVAL : rc;

    g_autoptr(json_t) body = json_copy(order->settings);
    bh_put_text(body, "name", order->name.volume);
    bh_put_text(body, "key_reference", key.reference);
    uint64_t quota_bytes = bh_csi_capacity_wanted(order->range);
    if (quota_bytes)
        json_object_set_new(body, "quota_bytes", json_integer((json_int_t)quota_bytes));
    g_autofree char *path = bh_rest_path("/v1/tenants/%s/volumes", order->name.tenant);
    rc = bh_rest_call(&session->admin, "POST", path, body, volume, error);
    if (rc < 0)
        bh_volume_key_abandon(&key, bh_volume_was_refused(&session->admin, rc), error);
    /* What is missing is the StorageSet; what exists, an earlier attempt has just made. */
    return rc == -ENOENT ? -EINVAL : rc == -EEXIST ? -EINPROGRESS : rc;
}

/* A clone has its source's StorageSet, cipher, key and quota, so the order must allow those. */
static int check_source(const struct order *order)
{
    struct bh_csi_session *session = order->session;
    struct bh_error *error = &session->call->error;
    struct bh_volume_name name = bh_csi_volume_of(&order->origin);
    g_autoptr(json_t) source = NULL;
    int rc = order->bridged ? bh_csi_session_find_volume(session, &name, &source)
                            : bh_csi_session_ask(session, "GET", &name, "", NULL, &source);
    if (rc < 0)
        return rc;
    static const char *const inherited[] = {"storageset", "cipher"};
    for (size_t i = 0; i < G_N_ELEMENTS(inherited); i++) {
        const char *wanted = bh_text_of(order->settings, inherited[i]);
        if (*wanted && !g_str_equal(wanted, bh_text_of(source, inherited[i])))
            return bh_fail(error, -EINVAL, "a clone has its source's %s: use a class with '%s'",
                           inherited[i], bh_text_of(source, inherited[i]));
    }
    uint64_t quota_bytes = bh_number_of(source, "quota_bytes");
    if (order->range && order->range->limit_bytes &&
        (!quota_bytes || quota_bytes > (uint64_t)order->range->limit_bytes))
        return bh_fail(error, -ERANGE,
                       "a clone shares its source's quota, which is above limit_bytes: raise that");
    rc = bh_csi_key_settle(session, &name, source);
    return rc == -ENOKEY ? -EINVAL : rc;
}

static int make_clone(const struct order *order, bool begun)
{
    struct bh_csi_session *session = order->session;
    int rc = begun ? 0 : check_source(order);
    if (rc == 0 && order->bridged && !begun)
        rc = bh_csi_session_take_snapshot(session, &order->origin, NULL);
    if (rc < 0)
        return rc;
    g_autoptr(json_t) body = json_copy(order->settings);
    json_object_del(body, "storageset");
    json_object_del(body, "cipher");
    bh_put_text(body, "name", order->name.volume);
    rc = bh_csi_session_ask(session, "POST", &order->origin, "/clones", body, NULL);
    if (rc < 0 && rc != -EEXIST && order->bridged && bh_volume_was_refused(&session->admin, rc)) {
        struct bh_error refusal = session->call->error;
        bh_csi_session_drop_snapshot(session, &order->origin);
        session->call->error = refusal;
    }
    return rc == -EEXIST ? -EINPROGRESS : rc;
}

static int fulfil(const struct order *order, uint64_t *quota_bytes)
{
    struct bh_csi_session *session = order->session;
    g_autoptr(json_t) volume = NULL;
    int rc = bh_csi_session_ask(session, "GET", &order->name, "", NULL, &volume);
    bool exists = rc == 0;
    rc = exists ? check_same(order, volume) : rc == -ENOENT ? 0 : rc;
    if (rc < 0)
        return rc;
    if (!*order->origin.snapshot) {
        rc = exists ? 0 : make_empty(order, &volume);
        *quota_bytes = bh_number_of(volume, "quota_bytes");
        rc = rc ?: bh_csi_key_settle(session, &order->name, volume);
        return rc == -ENOKEY && exists ? -EEXIST : rc;
    }
    if (!exists || bh_csi_volume_is(volume, "cloning"))
        rc = make_clone(order, exists);
    if (rc == 0 && order->bridged)
        rc = bh_csi_session_drop_snapshot(session, &order->origin);
    rc = rc ?: bh_csi_capacity_raise(session, &order->name, order->range, quota_bytes);
    return rc == -ERANGE && exists ? -EEXIST : rc;
}

static int adapt_to_clone(struct bh_csi_call *call, struct order *order)
{
    static const char *const from_source[] = {"root_uid", "root_gid", "root_mode", "quota_inodes"};
    for (size_t i = 0; i < G_N_ELEMENTS(from_source); i++)
        json_object_del(order->settings, from_source[i]);
    if (!g_str_equal(order->origin.tenant, order->name.tenant))
        return bh_fail(&call->error, -EINVAL,
                       "a clone stays in its source's tenant: use a class with a token of %s",
                       order->origin.tenant);
    return 0;
}

int bh_csi_create_volume(struct bh_csi_call *call)
{
    const Csi__CreateVolumeRequest *request = call->request;
    g_auto(bh_csi_session_t) session = {0};
    g_autoptr(json_t) settings = json_object();
    struct order order = {.session = &session, .settings = settings};
    int rc = read_order(call, &order)
          ?: bh_csi_session_open(&session, call, BH_CSI_PAIRS(request, secrets))
          ?: bh_csi_session_tenant(&session, order.name.tenant);
    if (rc == 0 && *order.origin.snapshot)
        rc = adapt_to_clone(call, &order);
    g_autofree char *id = bh_csi_id_format(&order.name);
    uint64_t quota_bytes = 0;
    rc = rc ?: bh_csi_claim(call, id) ?: fulfil(&order, &quota_bytes);
    if (rc < 0)
        return rc;
    bh_log_info("provided the volume %s", id);

    Csi__Volume volume = CSI__VOLUME__INIT;
    volume.volume_id = id;
    volume.capacity_bytes = (int64_t)quota_bytes;
    volume.content_source = request->volume_content_source;
    Csi__CreateVolumeResponse reply = CSI__CREATE_VOLUME_RESPONSE__INIT;
    reply.volume = &volume;
    bh_csi_reply(call, &reply.base);
    return 0;
}
