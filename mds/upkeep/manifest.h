/* A backup's directory: a manifest in JSON, an image of the realm, and one of each family. */
#pragma once

#include "mds/upkeep/image.h"

#include <jansson.h>

#define BH_MANIFEST_NAME "manifest.json"
#define BH_MANIFEST_VERSION 1
#define BH_MANIFEST_DIGEST_BYTES 32 /* BLAKE2b */
#define BH_MANIFEST_REALM_BYTES 16

struct bh_manifest_file {
    uint64_t family;  /* 0 for the realm */
    char volume[128]; /* TENANT/VOLUME, one of the family; empty for the realm */
    uint64_t length_bytes;
    uint8_t digest[BH_MANIFEST_DIGEST_BYTES];
};

struct bh_manifest_volume {
    uint64_t family;
    char name[128];
};

typedef struct bh_manifest {
    uint64_t backup;
    uint8_t realm[BH_MANIFEST_REALM_BYTES];
    int64_t created_sec;
    GArray *files;   /* of struct bh_manifest_file; the realm's is the last */
    GArray *volumes; /* of struct bh_manifest_volume */
} bh_manifest_t;

void bh_manifest_clear(struct bh_manifest *manifest);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(bh_manifest_t, bh_manifest_clear)

static inline struct bh_manifest_file *bh_manifest_file(const struct bh_manifest *manifest,
                                                        guint index)
{
    return &g_array_index(manifest->files, struct bh_manifest_file, index);
}

/* NULL if the backup has no such volume. */
const struct bh_manifest_file *bh_manifest_file_of(const struct bh_manifest *manifest,
                                                   const char *volume);
/* The volumes in that file, between commas, for g_free. */
char *bh_manifest_names(const struct bh_manifest *manifest, const struct bh_manifest_file *file);

/* A backup's id as people write it: 16 hexadecimal digits. */
bool bh_manifest_parse_id(const char *text, uint64_t *id);

/* Both for g_free. The second sets the object's checksum, and gives its text. */
char *bh_manifest_format(const struct bh_manifest *manifest);
char *bh_manifest_seal(json_t *object);

/* Both fill a zeroed manifest, which must be cleared after a failure too. */
/* -EPROTONOSUPPORT for a newer format, or -EBADMSG. */
int bh_manifest_parse(struct bh_slice text, struct bh_manifest *manifest);
int bh_manifest_load(const char *directory, struct bh_manifest *manifest, struct bh_error *error);

/* For g_free. */
char *bh_manifest_image_path(const char *directory, uint64_t family);
/* Maps the file, and checks it against the manifest. */
int bh_manifest_open_image(const char *directory, const struct bh_manifest_file *file,
                           struct bh_image **image, struct bh_error *error);
