/* Erasing volumes, and their certificates. */
#pragma once

#include "tools/cli/describe.h"
#include "tools/cli/rest.h"

/* erase.c */

bh_command_function bh_run_volume_erase, bh_run_erasure_resume;

/* As bh_rest_call, but the reply replaces `erasure`, which may be NULL. */
int bh_erase_refresh(struct bh_admin *admin, const char *method, const char *path,
                     const json_t *body, json_t **erasure, struct bh_error *error);

/* erase_keys.c. `erasure` and `key` are as the API shows them. */

/* Whether this call is to settle it. One that was kept or absent takes --force. */
bool bh_erase_key_is_due(const struct bh_call *call, const json_t *key);
/* Before anything is changed: fails unless this host can destroy all that it should, and
 * no volume that the caller sees has one of them too. */
int bh_erase_check_keys(const struct bh_call *call, struct bh_admin *admin, const json_t *erasure,
                        struct bh_error *error);
/* Destroys them, or with --keep-key does not, tells the realm, and replaces `erasure`. */
int bh_erase_destroy_keys(const struct bh_call *call, struct bh_admin *admin, json_t **erasure,
                          struct bh_error *error);

/* erase_certificate.c */

bh_command_function bh_run_erasure_verify;

/* Fails now if --out names a file that cannot be written later. */
int bh_erase_check_out(const struct bh_call *call, struct bh_error *error);
/* Writes the certificate there, if it is given. */
int bh_erase_save_certificate(const struct bh_call *call, struct bh_admin *admin, const char *id,
                              struct bh_error *error);
/* Gives the certificate, for json_decref, only if its own key has signed it. */
int bh_erase_parse_certificate(const char *text, size_t length, json_t **certificate,
                               struct bh_error *error);

/* erase_commands.c */

/* One line, whatever the values hold. */
void bh_erase_say(const char *format, ...) __attribute__((format(printf, 1, 2)));
void bh_erase_report(const struct bh_call *call, const json_t *erasure);
