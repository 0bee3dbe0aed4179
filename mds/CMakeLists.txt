bulkhead_library(bh_mds bh_common ${ROCKSDB})
