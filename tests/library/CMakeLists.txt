# These use the shared library, as a program from outside would.
foreach(name abi crowd)
  add_executable(library_${name} ${name}.c)
  target_link_libraries(library_${name} libbulkhead Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(library_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
endforeach()
add_test(NAME library_abi COMMAND library_abi)
