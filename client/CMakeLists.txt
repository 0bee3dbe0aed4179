file(GLOB core_sources CONFIGURE_DEPENDS link.c mount_point.c settings.c core/*.c crypto/*.c)
add_library(bh_core STATIC ${core_sources})
target_link_libraries(bh_core PUBLIC bh_common PkgConfig::p11-kit-1)

file(GLOB fuse_sources CONFIGURE_DEPENDS arguments.c daemon.c fuse/*.c kernel/*.c supervisor/*.c)
add_library(bh_client STATIC ${fuse_sources})
target_link_libraries(bh_client PUBLIC bh_core bh_exporter PkgConfig::fuse3)

add_executable(bulkhead-client main.c)
target_link_libraries(bulkhead-client bh_client)

add_subdirectory(lib)
