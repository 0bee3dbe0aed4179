bulkhead_library(bh_common bh_proto Threads::Threads PkgConfig::glib-2.0 PkgConfig::inih
                 PkgConfig::jansson PkgConfig::libibverbs PkgConfig::libisal PkgConfig::libmnl
                 PkgConfig::librdmacm PkgConfig::libsodium PkgConfig::openssl)

# Apart, so that only the daemons need libmicrohttpd.
get_target_property(sources bh_common SOURCES)
list(FILTER sources EXCLUDE REGEX "/metrics/exporter\\.c$")
set_target_properties(bh_common PROPERTIES SOURCES "${sources}")
add_library(bh_exporter STATIC metrics/exporter.c)
target_link_libraries(bh_exporter PUBLIC bh_common PkgConfig::libmicrohttpd)
