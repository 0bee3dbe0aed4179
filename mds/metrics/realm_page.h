/* The realm's metrics, from what it answers to an admin. Each call takes one page of one list. */
#pragma once

#include "common/metrics/page.h"
#include "proto/control.pb-c.h"

/* A STATUS: nodes, their targets, and StorageSets. */
void bh_realm_page_fleet(struct bh_metrics *page, const Bh__Reply *reply);
void bh_realm_page_tenants(struct bh_metrics *page, const Bh__Reply *reply);
void bh_realm_page_volumes(struct bh_metrics *page, const Bh__Reply *reply);
void bh_realm_page_networks(struct bh_metrics *page, const Bh__Reply *reply);
