/* kmip:NAME/ID. The server encrypts and decrypts, so its key is never fetched. */
#include "client/crypto/kmip_link.h"

#include <string.h>

#define SCHEME "kmip:"

static int open_named(const struct bh_keyring *ring, const char *name, struct bh_kmip_link **link,
                      struct bh_error *error)
{
    const char *path;
    int rc = bh_provider_choose(ring->settings->kmip, "kmip", "name", name, &path, error);
    return rc < 0 ? rc
                  : bh_kmip_link_open(path, ring->settings->key_timeout_sec * 1000, link, error);
}

static const char *id_of(const char *reference)
{
    const char *slash = strchr(reference, '/');
    return slash ? slash + 1 : "";
}

static int open_for(const struct bh_keyring *ring, const char *reference,
                    struct bh_kmip_link **link, struct bh_error *error)
{
    const char *start = reference + strlen(SCHEME);
    g_autofree char *name = g_strndup(start, strcspn(start, "/"));
    if (!*name || !bh_kmip_id_valid(id_of(reference), strlen(id_of(reference))))
        return bh_fail(error, -EINVAL,
                       "'%.200s' names no KMIP key: write kmip:SERVER/ID, with the server's name "
                       "from this host's config",
                       reference);
    return open_named(ring, name, link, error);
}

static int refusal(const struct bh_kmip_link *link, const char *action,
                   const struct bh_kmip_response *response, struct bh_error *error)
{
    return bh_fail(error, -EACCES,
                   "the KMIP server %s refused to %s the key, for reason %u (%s): check there the "
                   "key's state, and what this host's certificate may do",
                   bh_kmip_link_name(link), action, response->reason, response->message);
}

static int demand(struct bh_kmip_link *link, const char *action, struct bh_kmip_request request,
                  struct bh_kmip_response *response, struct bh_error *error)
{
    int rc = bh_kmip_link_call(link, request, response, error);
    return rc == 0 && response->reason ? refusal(link, action, response, error) : rc;
}

static int create(struct bh_keyring *ring, const char *place, const char *name, char **reference,
                  struct bh_error *error)
{
    g_autoptr(bh_kmip_link_t) link = NULL;
    struct bh_kmip_response made;
    struct bh_kmip_response response = {0};
    int rc = open_named(ring, place, &link, error);
    if (rc == 0)
        rc = demand(link, "create", (struct bh_kmip_request){BH_KMIP_CREATE, name, NULL}, &made,
                    error);
    if (rc < 0)
        return rc;
    rc = demand(link, "activate", (struct bh_kmip_request){BH_KMIP_ACTIVATE, made.id, NULL},
                &response, error);
    if (rc == 0)
        *reference = g_strconcat(SCHEME, bh_kmip_link_name(link), "/", made.id, NULL);
    else if (response.reason)
        bh_kmip_link_call(link, (struct bh_kmip_request){BH_KMIP_DESTROY, made.id, NULL}, &response,
                          NULL);
    return rc;
}

/* Some servers forget a destroyed key, and others keep its attributes. */
static int look_up(struct bh_kmip_link *link, const char *id, struct bh_kmip_response *response,
                   enum bh_key_state *state, struct bh_error *error)
{
    int rc = bh_kmip_link_call(link, (struct bh_kmip_request){BH_KMIP_GET_ATTRIBUTES, id, NULL},
                               response, error);
    if (rc < 0)
        return rc;
    if (response->reason && response->reason != BH_KMIP_ITEM_NOT_FOUND)
        return refusal(link, "describe", response, error);
    bool gone = response->reason || response->state == BH_KMIP_DESTROYED ||
                response->state == BH_KMIP_DESTROYED_COMPROMISED;
    *state = gone ? BH_KEY_GONE : BH_KEY_PRESENT;
    return 0;
}

static int check(struct bh_keyring *ring, const char *reference, enum bh_key_state *state,
                 struct bh_error *error)
{
    g_autoptr(bh_kmip_link_t) link = NULL;
    struct bh_kmip_response response;
    int rc = open_for(ring, reference, &link, error);
    return rc < 0 ? rc : look_up(link, id_of(reference), &response, state, error);
}

static int destroy(struct bh_keyring *ring, const char *reference, struct bh_error *error)
{
    g_autoptr(bh_kmip_link_t) link = NULL;
    const char *id = id_of(reference);
    struct bh_kmip_response response;
    enum bh_key_state state = BH_KEY_PRESENT;
    int rc = open_for(ring, reference, &link, error);
    if (rc < 0 || (rc = look_up(link, id, &response, &state, error)) < 0 || state == BH_KEY_GONE)
        return rc;
    if (!ring->typed && *response.id && strcmp(response.id, id) != 0)
        return bh_provider_fail_alias(reference, error);
    if (response.state == BH_KMIP_ACTIVE)
        rc = demand(link, "revoke", (struct bh_kmip_request){BH_KMIP_REVOKE, id, NULL}, &response,
                    error);
    if (rc == 0)
        rc = demand(link, "destroy", (struct bh_kmip_request){BH_KMIP_DESTROY, id, NULL}, &response,
                    error);
    return rc;
}

static int transform(struct bh_keyring *ring, const char *reference, struct bh_wrapping *wrapping,
                     struct bh_error *error)
{
    g_autoptr(bh_kmip_link_t) link = NULL;
    const char *id = id_of(reference);
    struct bh_kmip_response response = {0};
    int rc = open_for(ring, reference, &link, error);
    if (rc == 0 && wrapping->wrap)
        rc = demand(link, "encrypt with", (struct bh_kmip_request){BH_KMIP_ENCRYPT, id, wrapping},
                    &response, error);
    if (rc == 0)
        rc = demand(link, "decrypt with", (struct bh_kmip_request){BH_KMIP_DECRYPT, id, wrapping},
                    &response, error);
    if (response.reason == BH_KMIP_ITEM_NOT_FOUND)
        return bh_provider_fail_gone(reference, error);
    if (response.reason == BH_KMIP_CRYPTOGRAPHIC_FAILURE && !wrapping->wrap)
        return bh_provider_fail_wrong_key(reference, error);
    return rc;
}

/* With the id as the server writes it. Leaves `spelt` alone if the server shows no such key. */
static int spell(struct bh_keyring *ring, const char *reference, char **spelt,
                 struct bh_error *error)
{
    g_autoptr(bh_kmip_link_t) link = NULL;
    struct bh_kmip_request request = {BH_KMIP_GET_ATTRIBUTES, id_of(reference), NULL};
    struct bh_kmip_response response;
    int rc = open_for(ring, reference, &link, error);
    if (rc < 0 || (rc = bh_kmip_link_call(link, request, &response, error)) < 0)
        return rc;
    if (!response.reason && *response.id)
        *spelt = g_strconcat(SCHEME, bh_kmip_link_name(link), "/", response.id, NULL);
    return 0;
}

static char *plain(struct bh_keyring *ring, const char *reference)
{
    char *spelt = NULL;
    spell(ring, reference, &spelt, &(struct bh_error){0});
    return spelt;
}

static int same(struct bh_keyring *ring, const char *plain, const char *other,
                struct bh_error *error)
{
    if (strncmp(plain, other, strcspn(plain, "/") + 1) != 0 ||
        !bh_kmip_id_valid(id_of(other), strlen(id_of(other))))
        return 0;
    g_autofree char *spelt = NULL;
    int rc = spell(ring, other, &spelt, error);
    return rc < 0 ? rc : g_strcmp0(spelt, plain) == 0;
}

const struct bh_provider bh_kmip_provider = {"kmip",    create, check, destroy,
                                             transform, plain,  same};
