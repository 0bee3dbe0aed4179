#include "client/core/xattr_set.h"

#include "client/core/past.h"

#include <string.h>

static void clear_xattr(void *pointer)
{
    struct bh_xattr *xattr = pointer;
    g_free(xattr->name);
    g_free(xattr->value);
}

GArray *bh_xattrs_new(void)
{
    GArray *set = g_array_new(false, false, sizeof(struct bh_xattr));
    g_array_set_clear_func(set, clear_xattr);
    return set;
}

/* Takes `name`. */
static void append(GArray *set, char *name, const void *value, size_t length)
{
    struct bh_xattr xattr = {.value = g_malloc(length + 1), .length = length};
    xattr.name = name;
    if (length)
        memcpy(xattr.value, value, length);
    g_array_append_val(set, xattr);
}

int bh_xattrs_load(const struct bh_inode *inode, GArray **set)
{
    *set = bh_xattrs_new();
    if (!inode->xattrs.len)
        return 0;
    g_autofree char *packed = NULL;
    size_t length = 0;
    Bh__Xattrs *stored = NULL;
    if (bh_cipher_unseal(inode->client->cipher, BH_SEAL_XATTRS,
                         bh_past_real(inode->client, inode->ino), inode->xattrs, &packed,
                         &length) == 0)
        stored = bh__xattrs__unpack(NULL, length, (uint8_t *)packed);
    if (!stored) {
        bh_log_error("the xattrs of inode %" PRIu64 " are damaged", inode->ino);
        return -EIO;
    }
    for (size_t i = 0; i < stored->n_pairs; i++) {
        const Bh__Xattrs__Pair *pair = stored->pairs[i];
        if (pair->name.len)
            append(*set, g_strndup((char *)pair->name.data, pair->name.len), pair->value.data,
                   pair->value.len);
    }
    bh__xattrs__free_unpacked(stored, NULL);
    return 0;
}

struct bh_xattr *bh_xattrs_find(GArray *set, const char *name)
{
    for (size_t i = 0; i < set->len; i++)
        if (strcmp(g_array_index(set, struct bh_xattr, i).name, name) == 0)
            return &g_array_index(set, struct bh_xattr, i);
    return NULL;
}

void bh_xattrs_put(GArray *set, const char *name, const void *value, size_t length)
{
    const struct bh_xattr *old = bh_xattrs_find(set, name);
    if (old)
        g_array_remove_index(set, (guint)(old - &g_array_index(set, struct bh_xattr, 0)));
    if (value)
        append(set, g_strdup(name), value, length);
}

int bh_xattrs_store(struct bh_client *client, GArray *set, struct bh_change *change)
{
    if (!set->len)
        return 0;
    g_autofree Bh__Xattrs__Pair *pairs = g_new(Bh__Xattrs__Pair, set->len);
    g_autofree Bh__Xattrs__Pair **pointers = g_new(Bh__Xattrs__Pair *, set->len);
    for (size_t i = 0; i < set->len; i++) {
        const struct bh_xattr *xattr = &g_array_index(set, struct bh_xattr, i);
        bh__xattrs__pair__init(&pairs[i]);
        pairs[i].name = (ProtobufCBinaryData){strlen(xattr->name), (uint8_t *)xattr->name};
        pairs[i].value = (ProtobufCBinaryData){xattr->length, xattr->value};
        pointers[i] = &pairs[i];
    }
    Bh__Xattrs stored = BH__XATTRS__INIT;
    stored.n_pairs = set->len;
    stored.pairs = pointers;
    size_t length = bh__xattrs__get_packed_size(&stored);
    if (length > BH_XATTRS_MAX_BYTES)
        return -ENOSPC;
    g_autofree uint8_t *packed = g_malloc(length);
    bh__xattrs__pack(&stored, packed);
    change->op.xattrs =
        bh_cipher_seal(client->cipher, BH_SEAL_XATTRS, change->op.ino, packed, length);
    return 0;
}

int bh_xattrs_replace(const struct bh_inode *inode, GArray *set, struct bh_change *change)
{
    change->op.flags |= BH__OP__FLAG__SET_XATTRS;
    change->attr.xattr_version = inode->attr.xattr_version;
    return bh_xattrs_store(inode->client, set, change);
}
