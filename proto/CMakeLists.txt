find_program(PROTOC_C protoc-c REQUIRED)
set(generated ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
file(GLOB schemas CONFIGURE_DEPENDS RELATIVE ${CMAKE_SOURCE_DIR} *.proto)
list(TRANSFORM schemas REPLACE "(.*)\\.proto$" "${generated}/\\1.pb-c.c" OUTPUT_VARIABLE sources)
list(TRANSFORM sources REPLACE "\\.c$" ".h" OUTPUT_VARIABLE headers)
list(TRANSFORM schemas PREPEND ${CMAKE_SOURCE_DIR}/ OUTPUT_VARIABLE schema_paths)
add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND ${PROTOC_C} --c_out=${generated} -I${CMAKE_SOURCE_DIR} ${schema_paths}
  DEPENDS ${schema_paths})

add_library(bh_proto STATIC ${sources})
target_include_directories(bh_proto SYSTEM PUBLIC ${generated})
target_link_libraries(bh_proto PUBLIC PkgConfig::libprotobuf-c)
