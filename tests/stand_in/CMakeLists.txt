# The kernel client's write path, with the module played by device.c.
add_executable(stand_in_writer writer.c device.c)
target_link_libraries(stand_in_writer bh_client)
target_link_options(stand_in_writer PRIVATE -Wl,--wrap=ioctl)
set_target_properties(stand_in_writer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
