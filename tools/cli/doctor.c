#include "tools/cli/doctor.h"

#include "tools/cli/describe.h"
#include "tools/cli/report.h"

static const char *const result_names[] = {"ok", "warning", "failed"};

static const struct bh_column columns[] = {
    {"check", "CHECK"},
    {"result", "RESULT"},
    {"detail", "DETAIL"},
    {0},
};

void bh_doctor_note(struct bh_doctor *doctor, const char *check, enum bh_doctor_result result,
                    const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *detail = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    json_array_append_new(doctor->findings,
                          json_pack("{ss ss so}", "check", check, "result", result_names[result],
                                    "detail", bh_describe_text(detail)));
}

enum bh_doctor_result bh_doctor_without_rdma(const struct bh_doctor *doctor)
{
    return doctor->fabric.transport.index == BH_TRANSPORT_RDMA ? BH_DOCTOR_FAILED
                                                               : BH_DOCTOR_WARNING;
}

static int conclude(const json_t *findings, struct bh_error *error)
{
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        if (g_str_equal(bh_text_of(finding, "result"), result_names[BH_DOCTOR_FAILED]))
            return bh_fail(error, -EIO, "%s", bh_text_of(finding, "detail"));
    }
    return 0;
}

int bh_run_doctor(const struct bh_call *call, struct bh_error *error)
{
    struct bh_volume_name volume;
    const char *volume_text = bh_call_argument(call, 0);
    if (volume_text && bh_spelling_volume(volume_text, &volume, error) < 0)
        return -EINVAL;
    g_autoptr(json_t) findings = json_array();
    struct bh_doctor doctor = {findings, BH_FABRIC_DEFAULTS(BH_CLIENT_RDMA_MEMORY_BYTES), false};
    g_auto(bh_admin_t) admin = {0};
    struct bh_error fault;
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], &fault);
    if (rc == 0)
        doctor.fabric = admin.settings.fabric;

    bh_doctor_check_host(&doctor);
    if (rc == 0)
        bh_doctor_check_realm(&doctor, &admin, volume_text ? &volume : NULL);
    else /* A host may be checked before it has any config file. */
        bh_doctor_note(&doctor, "config",
                       rc == -ENOENT && !volume_text ? BH_DOCTOR_WARNING : BH_DOCTOR_FAILED,
                       "no realm was checked: %s", fault.text);
    bh_report_list(call, findings, columns);
    return conclude(findings, error);
}
