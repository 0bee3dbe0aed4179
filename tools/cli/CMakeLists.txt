bulkhead_library(bh_cli bh_client bh_mds PkgConfig::jansson)
add_executable(bulkhead main.c)
target_link_libraries(bulkhead bh_cli)
