#include "mds/api/identify.h"

#include "mds/api/authenticate.h"
#include "mds/api/caller.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <string.h>

#define SCHEME "Bearer "

static char *keep(struct bh_api_call *call, char *text)
{
    g_ptr_array_add(call->arena, text);
    return text;
}

static int ask_realm(void *context, Bh__Request *request, Bh__Reply **reply, struct bh_error *error)
{
    struct bh_api_call *call = context;
    int status = bh_api_ask_realm(call, request, NULL);
    GPtrArray *replies = call->caller->replies;
    if (status == 0)
        *reply = g_ptr_array_steal_index(replies, replies->len - 1);
    else
        *error = call->error;
    return status;
}

static int identify_bearer(struct bh_api_call *call, const char *authorization)
{
    if (g_ascii_strncasecmp(authorization, SCHEME, strlen(SCHEME)) != 0)
        return bh_fail(&call->error, -EKEYREJECTED,
                       "the Authorization header is of another kind: write 'Bearer TOKEN'");
    call->bearer = g_strstrip(keep(call, g_strdup(authorization + strlen(SCHEME))));
    Bh__Actor *found = NULL;
    int status = bh_api_authenticate(call->bearer, call->actor->address, ask_realm, call, &found,
                                     &call->error);
    if (status != 0)
        return status;
    call->actor->name = keep(call, g_strdup(found->name));
    call->actor->role = found->role;
    call->actor->tenant = keep(call, g_strdup(found->tenant));
    call->actor->volume = keep(call, g_strdup(found->volume));
    bh__actor__free_unpacked(found, NULL);
    return 0;
}

X509_STORE *bh_api_trust_new(const struct bh_authority *authority)
{
    g_autofree char *pem = bh_authority_certificate(authority);
    BIO *source = BIO_new_mem_buf(pem, -1);
    X509 *certificate = PEM_read_bio_X509(source, NULL, NULL, NULL);
    X509_STORE *trust = X509_STORE_new();
    bh_assert(certificate && trust && X509_STORE_add_cert(trust, certificate));
    X509_free(certificate);
    BIO_free(source);
    return trust;
}

/* TLS has proved only that the caller has its key. It is checked at each call, as it may expire. */
static int verify(struct bh_api_call *call, ProtobufCBinaryData der, struct bh_identity *identity)
{
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    bh_assert(check);
    X509 *shown = d2i_X509(NULL, &(const unsigned char *){der.data}, (long)der.len);
    bool valid = shown && X509_STORE_CTX_init(check, call->caller->trust, shown, NULL) &&
                 X509_STORE_CTX_set_purpose(check, X509_PURPOSE_SSL_CLIENT) &&
                 X509_verify_cert(check) == 1 && bh_certificate_identity(shown, identity) == 0;
    int fault = X509_STORE_CTX_get_error(check);
    X509_STORE_CTX_free(check);
    X509_free(shown);
    ERR_clear_error();
    if (valid)
        return 0;
    return bh_fail(&call->error, -EKEYREJECTED, "the credential %s",
                   fault == X509_V_ERR_CERT_HAS_EXPIRED ? "has expired: ask for a new one"
                   : fault == X509_V_ERR_CERT_NOT_YET_VALID
                       ? "is not valid yet: check the clocks"
                       : "is not of this realm: use one that is");
}

static int identify_mount(struct bh_api_call *call)
{
    Bh__AdminRequest request = BH__ADMIN_REQUEST__INIT;
    request.verb = BH__ADMIN_REQUEST__VERB__CREDENTIAL_IDENTIFY;
    request.name = call->actor->name;
    Bh__AdminReply *reply;
    int status = bh_api_ask_admin(call, &request, &reply);
    if (status != 0)
        return status == -EACCES ? -EKEYREJECTED : status;
    if (reply->n_volumes != 1)
        return bh_fail(&call->error, -EPROTO, "the realm named no volume: check its version");
    call->actor->role = BH__ROLE__MOUNT_ONLY;
    call->actor->tenant = reply->volumes[0]->tenant;
    call->actor->volume = reply->volumes[0]->name;
    return 0;
}

int bh_api_identify(struct bh_api_call *call, const char *authorization,
                    ProtobufCBinaryData certificate, unsigned *standing)
{
    if (authorization)
        return identify_bearer(call, authorization);
    if (!certificate.len)
        return bh_fail(&call->error, -EKEYREJECTED,
                       "this needs a token or a credential: log in, or show one");
    struct bh_identity identity;
    int status = verify(call, certificate, &identity);
    if (status != 0)
        return status;
    call->actor->name =
        keep(call, g_strconcat(bh_role_name(identity.role), ":", identity.name, NULL));
    if (identity.role == BH_ROLE_ADMIN)
        call->actor->role = BH__ROLE__REALM_ADMIN;
    if (identity.role != BH_ROLE_MDS)
        *standing = identity.role == BH_ROLE_JOIN ? BH_API_JOINER : BH_API_CERTIFIED;
    return identity.role == BH_ROLE_MOUNT ? identify_mount(call) : 0;
}
