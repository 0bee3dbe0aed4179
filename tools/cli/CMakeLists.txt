bulkhead_library(bh_cli bh_client bh_lib bh_mds PkgConfig::jansson PkgConfig::libcurl PkgConfig::liburing
                 PkgConfig::ncursesw)
add_executable(bulkhead main.c)
target_link_libraries(bulkhead bh_cli)
