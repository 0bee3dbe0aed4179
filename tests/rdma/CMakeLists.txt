# Check programs that need an RDMA device, so ctest leaves them to `tools/test rdma`.
add_custom_target(rdma_tests DEPENDS test_server_transport)
foreach(name clients dialer nodes)
  add_executable(rdma_${name} test_${name}.c peer.c)
  target_link_libraries(rdma_${name} bh_unit_main bh_server_support)
  set_target_properties(rdma_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  add_dependencies(rdma_tests rdma_${name})
endforeach()
