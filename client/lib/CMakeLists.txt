# The library's code, for this tree's own programs. wraps.c says what the link options are for.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/example\\.c$")
add_library(bh_lib STATIC ${sources})
target_link_libraries(bh_lib PUBLIC bh_core)
target_link_options(bh_lib INTERFACE -Wl,--undefined=__wrap_poll,--undefined=bulkhead_connect)
foreach(function poll __poll_chk g_usleep pthread_join pthread_cond_wait pthread_cond_timedwait
                 pthread_cond_clockwait g_cond_wait g_cond_wait_until pthread_mutex_lock
                 g_mutex_lock getaddrinfo pthread_create socket eventfd close)
  target_link_options(bh_lib INTERFACE -Wl,--wrap=${function})
endforeach()

# It has threads and fork handlers, so it is never unloaded.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/bulkhead.map)
add_library(libbulkhead SHARED)
target_sources(libbulkhead PRIVATE $<TARGET_OBJECTS:bh_lib>)
target_link_libraries(libbulkhead PRIVATE bh_lib)
target_link_options(libbulkhead PRIVATE -Wl,--version-script=${exports} -Wl,-z,nodelete)
set_target_properties(libbulkhead PROPERTIES OUTPUT_NAME bulkhead VERSION 1.0.0 SOVERSION 1
                      LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)

add_library(bh_lib_example OBJECT example.c)
target_include_directories(bh_lib_example PRIVATE .)

configure_file(bulkhead.h ${CMAKE_BINARY_DIR}/include/bulkhead.h COPYONLY)
set(pc_prefix ${CMAKE_BINARY_DIR})
set(pc_includedir "\${prefix}/include")
set(pc_libdir "\${prefix}/lib")
configure_file(bulkhead.pc.in ${CMAKE_BINARY_DIR}/lib/pkgconfig/bulkhead.pc @ONLY)

# The installed file finds the prefix from its own place, which `--prefix` may choose later.
file(RELATIVE_PATH up ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_prefix "\${pcfiledir}/${up}")
set(prefix "\${prefix}")
cmake_path(APPEND prefix ${CMAKE_INSTALL_INCLUDEDIR} OUTPUT_VARIABLE pc_includedir)
cmake_path(APPEND prefix ${CMAKE_INSTALL_LIBDIR} OUTPUT_VARIABLE pc_libdir)
configure_file(bulkhead.pc.in bulkhead.pc @ONLY)

install(TARGETS libbulkhead LIBRARY COMPONENT library NAMELINK_COMPONENT development)
install(FILES bulkhead.h TYPE INCLUDE COMPONENT development)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/bulkhead.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT development)
