bulkhead_library(bh_mds bh_common ${ROCKSDB} PkgConfig::jansson PkgConfig::libcurl
                 PkgConfig::libmicrohttpd PkgConfig::liboath)

add_executable(bulkhead-mds main.c)
target_link_libraries(bulkhead-mds bh_mds)
