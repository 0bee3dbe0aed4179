bulkhead_library(bh_common bh_proto Threads::Threads PkgConfig::glib-2.0 PkgConfig::inih
                 PkgConfig::libisal PkgConfig::libsodium PkgConfig::openssl)
