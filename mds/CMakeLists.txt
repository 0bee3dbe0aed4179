bulkhead_library(bh_mds bh_exporter ${ROCKSDB} PkgConfig::jansson PkgConfig::libcurl
                 PkgConfig::libmicrohttpd PkgConfig::liboath PkgConfig::gnutls)
include(portal/portal.cmake)

add_executable(bulkhead-mds main.c)
target_link_libraries(bulkhead-mds bh_mds)

# The target `openapi` writes proto/openapi.json anew.
add_executable(print-openapi EXCLUDE_FROM_ALL api/main.c)
target_link_libraries(print-openapi bh_mds)
add_custom_target(openapi COMMAND print-openapi > ${CMAKE_SOURCE_DIR}/proto/openapi.json)
