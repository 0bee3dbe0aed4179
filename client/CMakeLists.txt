bulkhead_library(bh_client bh_common)
