pkg_check_modules(check REQUIRED IMPORTED_TARGET check)

# unit/PART/NAME.c is one Check program, linked with the library bh_PART.
add_library(bh_unit_main STATIC unit/main.c)
target_link_libraries(bh_unit_main PUBLIC PkgConfig::check bh_common)
add_custom_target(threaded_tests)
file(GLOB unit_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} unit/*/test_*.c)
foreach(source ${unit_tests})
  string(REGEX MATCH "unit/(.*)/test_(.*)\\.c" matched ${source})
  set(part ${CMAKE_MATCH_1})
  set(name test_${part}_${CMAKE_MATCH_2})
  file(GLOB support CONFIGURE_DEPENDS unit/${part}/support_*.c)
  if(support AND NOT TARGET bh_${part}_support)
    add_library(bh_${part}_support STATIC ${support})
    target_link_libraries(bh_${part}_support PUBLIC bh_${part} PkgConfig::check)
  endif()
  add_executable(${name} ${source})
  target_link_libraries(${name} bh_unit_main $<TARGET_NAME_IF_EXISTS:bh_${part}_support> bh_${part})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 180)
  if(name MATCHES "_lib_|client_|stripe|dispatch|family_|listener|route|server_(network|target|transport)|workers|slots")
    set_tests_properties(${name} PROPERTIES LABELS threaded)
    add_dependencies(threaded_tests ${name})
  endif()
endforeach()

# fuzz/PART_NAME.c is one libFuzzer program, linked with bh_PART. Without BULKHEAD_FUZZ it is only
# compiled, so that it cannot rot.
add_custom_target(fuzzers)
file(GLOB fuzz_targets CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} fuzz/*_*.c)
foreach(source ${fuzz_targets})
  string(REGEX MATCH "fuzz/(([a-z]+)_.*)\\.c" matched ${source})
  set(name fuzz_${CMAKE_MATCH_1})
  if(BULKHEAD_FUZZ)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/fuzz)
  else()
    add_library(${name} OBJECT ${source})
  endif()
  target_compile_options(${name} PRIVATE -Wno-missing-prototypes)
  target_link_libraries(${name} PRIVATE bh_${CMAKE_MATCH_2})
  add_dependencies(fuzzers ${name})
endforeach()

# The lease simulator. It plants bugs in the real logic by wrapping these functions.
file(GLOB sim_sources CONFIGURE_DEPENDS sim/*.c)
add_executable(sim_leases ${sim_sources})
target_link_libraries(sim_leases bh_mds bh_client)
foreach(function bh_lease_next_step bh_lease_release bh_leases_release bh_term_left_ms)
  target_link_options(sim_leases PRIVATE -Wl,--wrap=${function})
endforeach()
set_target_properties(sim_leases PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
add_test(NAME sim_leases COMMAND sim_leases)
set_tests_properties(sim_leases PROPERTIES TIMEOUT 600 COST 100)

# The simulator of replication, repair and reclaim, likewise.
file(GLOB sim_cluster_sources CONFIGURE_DEPENDS sim_cluster/*.c)
add_executable(sim_cluster ${sim_cluster_sources} ${CMAKE_SOURCE_DIR}/server/repair/rules.c)
target_link_libraries(sim_cluster bh_mds)
foreach(function bh_replica_release bh_replica_step bh_replica_swapped bh_primary_step
                 bh_follower_receive bh_rules_may_list bh_rules_listings_suffice
                 bh_rules_slot_is_foreign bh_rules_may_drop bh_repair_finish
                 bh_clients_chunk_is_open bh_shares_is_held bh_pins_is_retained)
  target_link_options(sim_cluster PRIVATE -Wl,--wrap=${function})
endforeach()
set_target_properties(sim_cluster PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
add_test(NAME sim_cluster COMMAND sim_cluster)
set_tests_properties(sim_cluster PROPERTIES TIMEOUT 600 COST 100)

add_subdirectory(kmod)
add_subdirectory(power)
add_subdirectory(rdma)
add_subdirectory(library)
add_subdirectory(stand_in)
add_subdirectory(later)
add_subdirectory(fixtures)

# All that the cluster tests run.
add_custom_target(programs)
get_directory_property(library_programs DIRECTORY library BUILDSYSTEM_TARGETS)
add_dependencies(programs installable stand_in_writer ${library_programs})

# And what test_versions.py and test_fixtures.py run besides.
add_custom_target(version_programs)
add_dependencies(version_programs later_programs fixture_commands fixture_clock)
