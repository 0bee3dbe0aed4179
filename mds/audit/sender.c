#include "mds/audit/sender.h"
#pragma GCC diagnostic ignored "-Wunused-parameter" /* PLACEHOLDER */
void bh_audit_start(const char *address, const char *credential_path)
{
}
void bh_audit_stop(void)
{
}
void bh_audit_post(const Bh__AuditEvent *event)
{
}
void bh_audit_post_request(const Bh__Request *request, uint64_t family, const char *refusal)
{
}
