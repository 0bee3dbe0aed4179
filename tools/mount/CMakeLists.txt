add_executable(mount.bulkhead main.c)
target_link_libraries(mount.bulkhead bh_cli)
