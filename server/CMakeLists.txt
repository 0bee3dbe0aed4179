bulkhead_library(bh_server bh_exporter PkgConfig::liburing ${ROCKSDB})

add_executable(bulkhead-server main.c)
target_link_libraries(bulkhead-server bh_server)
