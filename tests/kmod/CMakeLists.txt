# A Check program that plays a bad daemon to bulkhead.ko, so ctest leaves it to `tools/test kmod`.
add_executable(fake_daemon lower.c rig.c test_arguments.c test_endings.c)
target_link_libraries(fake_daemon bh_unit_main PkgConfig::fuse3)
set_target_properties(fake_daemon PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
