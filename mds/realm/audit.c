#include "mds/realm/audit.h"

static int open_office(struct bh_realm *realm G_GNUC_UNUSED, struct bh_error *error G_GNUC_UNUSED)
{
    return 0;
}
static void close_office(struct bh_realm *realm G_GNUC_UNUSED)
{
}
static int serve(struct bh_office_call *call)
{
    return bh_fail(call->error, -ENOSYS, "PLACEHOLDER");
}
const struct bh_office bh_audit_office = {
    'A', BH__REQUEST__BODY_AUDIT, open_office, close_office, serve, NULL};

#pragma GCC diagnostic ignored "-Wunused-parameter" /* PLACEHOLDER */
void bh_realm_audit_begin(struct bh_realm *realm, const Bh__Request *request)
{
}
void bh_realm_audit_end(struct bh_realm *realm, int status, const struct bh_error *error)
{
}
void bh_realm_audit_changing(struct bh_realm *realm)
{
}
void bh_realm_audit_stage(struct bh_realm *realm, const Bh__AuditEvent *event)
{
}
void bh_realm_audit_sign(const struct bh_realm *realm, const char *text, uint8_t signature[64],
                         uint8_t public_key[32])
{
}
