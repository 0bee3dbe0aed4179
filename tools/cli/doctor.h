/* `bulkhead doctor`: checks of this host, and of its way to the realm. */
#pragma once

#include "tools/cli/admin.h"

enum bh_doctor_result {
    BH_DOCTOR_OK,
    BH_DOCTOR_WARNING, /* Bulkhead works, but not as well as it could */
    BH_DOCTOR_FAILED,
};

struct bh_doctor {
    json_t *findings;
    struct bh_fabric_settings fabric; /* the config file's, or else the defaults */
    bool has_rdma;                    /* and enough locked memory for it */
};

/* The text of anything but BH_DOCTOR_OK ends with the cure. */
void bh_doctor_note(struct bh_doctor *doctor, const char *check, enum bh_doctor_result result,
                    const char *format, ...) __attribute__((format(printf, 4, 5)));
/* How bad it is that RDMA will not work. */
enum bh_doctor_result bh_doctor_without_rdma(const struct bh_doctor *doctor);

void bh_doctor_check_host(struct bh_doctor *doctor);
/* Without a volume it looks at every node, which takes an admin's credential. */
void bh_doctor_check_realm(struct bh_doctor *doctor, struct bh_admin *admin,
                           const struct bh_volume_name *volume);
