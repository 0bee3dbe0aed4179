/* What a StorageClass and a claim ask of a volume. */
#pragma once

#include "tools/csi/session.h"

/* Puts the parameters into `body` as the API takes them. -EINVAL for any that is wrong. */
int bh_csi_settings_read(struct bh_csi_call *call, struct bh_csi_pairs parameters, json_t *body);
/* -EEXIST if the volume shows another value for any in `body`. */
int bh_csi_settings_compare(struct bh_csi_call *call, json_t *body, const json_t *volume);

/* In each of these `range` may be NULL, and a quota of 0 is none. */
int bh_csi_capacity_check(struct bh_csi_call *call, const Csi__CapacityRange *range);
uint64_t bh_csi_capacity_wanted(const Csi__CapacityRange *range);
bool bh_csi_capacity_fits(const Csi__CapacityRange *range, uint64_t quota_bytes);

/* Raises the quota of the volume's family to what `range` requires, and never lowers it. */
int bh_csi_capacity_raise(struct bh_csi_session *session, const struct bh_volume_name *name,
                          const Csi__CapacityRange *range, uint64_t *quota_bytes);
