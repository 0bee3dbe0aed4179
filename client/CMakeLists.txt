bulkhead_library(bh_client bh_common PkgConfig::fuse3)

add_executable(bulkhead-client main.c)
target_link_libraries(bulkhead-client bh_client)
