bulkhead_library(bh_cli bh_client bh_lib bh_mds PkgConfig::jansson PkgConfig::libcurl PkgConfig::liburing)
add_executable(bulkhead main.c)
# PLACEHOLDER: for the weak tables
target_link_libraries(bulkhead -Wl,--whole-archive bh_cli -Wl,--no-whole-archive)
