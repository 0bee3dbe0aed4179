set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(schema ${generated}/tools/csi/csi.pb-c)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${schema}.c ${schema}.h
  COMMAND ${PROTOC_C} --c_out=${generated} -I${CMAKE_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/csi.proto
  DEPENDS csi.proto)
add_library(bh_csi_proto STATIC ${schema}.c)
target_include_directories(bh_csi_proto SYSTEM PUBLIC ${generated})
target_link_libraries(bh_csi_proto PUBLIC PkgConfig::libprotobuf-c)

bulkhead_library(bh_csi bh_cli bh_csi_proto PkgConfig::libnghttp2)
add_executable(bulkhead-csi main.c)
target_link_libraries(bulkhead-csi bh_csi)
