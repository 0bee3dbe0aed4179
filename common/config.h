/* Config files: `key = value` lines, with comments after # or ;. Keys ignore letter case. */
#pragma once

#include "common/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum bh_config_type {
    BH_CONFIG_TEXT,   /* char *, for g_free */
    BH_CONFIG_PATH,   /* the same, made absolute against the file's directory */
    BH_CONFIG_PATHS,  /* GPtrArray * of such paths, made on first use; the key may repeat */
    BH_CONFIG_SIZE,   /* uint64_t, as bh_size_parse reads it */
    BH_CONFIG_NUMBER, /* uint64_t */
    BH_CONFIG_SWITCH, /* bool: yes or no */
    BH_CONFIG_CHOICE, /* struct bh_config_choice */
};

struct bh_config_choice {
    const char *const *names; /* ended by NULL; letter case is ignored */
    unsigned index;
};

struct bh_config_key {
    const char *name;
    enum bh_config_type type;
    bool required;
    void *value;      /* left alone if the key is absent; pointers start as NULL */
    uint64_t minimum; /* sizes and numbers */
    uint64_t maximum; /* likewise; 0 for none */
};

/* An error names the file and the line. The caller frees the values, after a failure too. */
int bh_config_load(const char *path, const struct bh_config_key *keys, size_t key_count,
                   struct bh_error *error);

/* One key's text, for g_free, or NULL. The rest of the file is not judged. */
char *bh_config_peek(const char *path, const char *name);

/* Fails if the file is not made of `key = value` lines, whatever the keys. */
int bh_config_check_form(const char *path, struct bh_error *error);

/* "PATH, line N" for the last line that sets this key, or else the path alone. For g_free. */
char *bh_config_origin(const char *path, const char *name);

/* For a value that the caller finds wrong: as bh_fail with -EINVAL, after that key's origin. */
#define bh_config_fail(error, path, name, ...)                                                     \
    (bh_error_set((error), __VA_ARGS__), bh_config_blame((path), (name), (error)), -EINVAL)
void bh_config_blame(const char *path, const char *name, struct bh_error *error);

/* Whether `key = value` would give this value back unchanged, be it text or a path. */
bool bh_config_can_hold(const char *value);
