# Cuts the power at each I/O of a target. The program's own definitions of the C library's file
# calls take the place of the real ones, for RocksDB too.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(power_cuts ${sources})
target_link_libraries(power_cuts bh_server)
foreach(function bh_index_flush bh_index_open bh_log bh_target_delete io_uring_queue_exit
                 io_uring_queue_init_params io_uring_submit io_uring_submit_and_wait pread)
  target_link_options(power_cuts PRIVATE -Wl,--wrap=${function})
endforeach()
set_target_properties(power_cuts PROPERTIES ENABLE_EXPORTS ON
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
add_test(NAME power_cuts COMMAND power_cuts)
set_tests_properties(power_cuts PROPERTIES TIMEOUT 600)
