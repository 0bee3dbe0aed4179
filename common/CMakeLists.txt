bulkhead_library(bh_common bh_proto Threads::Threads PkgConfig::glib-2.0 PkgConfig::inih
                 PkgConfig::jansson PkgConfig::libibverbs PkgConfig::libisal PkgConfig::libmnl
                 PkgConfig::librdmacm PkgConfig::libsodium PkgConfig::openssl)
