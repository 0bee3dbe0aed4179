# The daemons again, in tests/next/ and tests/far/, offering other protocol versions.
add_custom_target(later_programs)

function(later_release name oldest newest)
  add_library(${name}_release OBJECT release.c)
  target_compile_definitions(${name}_release PRIVATE LATER_NAME="${name}" LATER_OLDEST=${oldest}
                                                     LATER_NEWEST=${newest})
  foreach(part client mds server)
    add_executable(${name}_${part} ${CMAKE_SOURCE_DIR}/${part}/main.c)
    get_target_property(libraries bulkhead-${part} LINK_LIBRARIES)
    target_link_libraries(${name}_${part} ${name}_release ${libraries})
    set_target_properties(${name}_${part} PROPERTIES OUTPUT_NAME bulkhead-${part}
                          RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/${name})
    add_dependencies(later_programs ${name}_${part})
  endforeach()
endfunction()

later_release(next 1 2)
later_release(far 2 3)
