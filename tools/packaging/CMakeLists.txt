# All that `cmake --install` installs, but for the library. Each component is one Debian package.
set(BULKHEAD_UNIT_DIR lib/systemd/system CACHE STRING "Where systemd's units go, below the prefix")
set(data ${CMAKE_INSTALL_DATADIR}/bulkhead)

add_executable(write-manual write_manual.c)
target_link_libraries(write-manual bh_cli)
set_target_properties(write-manual PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_custom_target(installable ALL)
add_dependencies(installable libbulkhead)

# install_manual(COMPONENT PAGE [SUBJECT]): write_manual.c says what a subject is.
function(install_manual component page)
  set(template ${CMAKE_CURRENT_SOURCE_DIR}/manual/${page})
  add_custom_command(OUTPUT ${page} COMMAND write-manual ${template} ${page} ${ARGN}
                     DEPENDS write-manual ${template} ${ARGN} VERBATIM)
  target_sources(installable PRIVATE ${page})
  string(REGEX MATCH "[1-8]$" section ${page})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page}
          DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section} COMPONENT ${component})
endfunction()

# They all go into one directory, where each looks for the others.
function(install_program component program section)
  add_dependencies(installable ${program})
  install(TARGETS ${program} RUNTIME COMPONENT ${component})
  install_manual(${component} ${program}.${section} $<TARGET_FILE:${program}>)
endfunction()

function(install_example component example page)
  install(FILES examples/${example} DESTINATION ${data}/examples COMPONENT ${component})
  install_manual(${component} ${page} ${CMAKE_CURRENT_SOURCE_DIR}/examples/${example})
endfunction()

# at_install(COMPONENT FUNCTION ARGUMENT...): of prefix.cmake, since `--prefix` may still change.
function(at_install component function)
  list(JOIN ARGN "]] [[" arguments)
  install(CODE "set(bindir [[${CMAKE_INSTALL_BINDIR}]])
                include([[${CMAKE_CURRENT_SOURCE_DIR}/prefix.cmake]])
                ${function}([[${arguments}]])" COMPONENT ${component})
endfunction()

function(install_service component)
  foreach(unit ${ARGN})
    at_install(${component} install_unit ${CMAKE_CURRENT_SOURCE_DIR}/units/${unit}.service
               ${BULKHEAD_UNIT_DIR})
  endforeach()
  install(FILES units/bulkhead.sysusers DESTINATION lib/sysusers.d RENAME bulkhead-${component}.conf
          COMPONENT ${component})
endfunction()

install_program(cli bulkhead 1)
install_example(cli client.config bulkhead-config.5)
install(FILES completion/bulkhead DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        COMPONENT cli)
install(FILES completion/bulkhead.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions
        RENAME _bulkhead COMPONENT cli)
install(FILES ../monitoring/dashboard.json ../monitoring/prometheus.yml ../monitoring/rules.yml
        DESTINATION ${data}/monitoring COMPONENT cli)
install(DIRECTORY ${CMAKE_SOURCE_DIR}/docs ${CMAKE_SOURCE_DIR}/proto
        DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/bulkhead COMPONENT cli
        FILES_MATCHING PATTERN *.md PATTERN openapi.json)

install_program(client bulkhead-client 8)
install_program(client mount.bulkhead 8)
at_install(client link_mount_helper /sbin)

install_program(server bulkhead-server 8)
install_example(server node.config bulkhead-node-config.5)
install_service(server bulkhead-server)

install_program(mds bulkhead-mds 8)
install_example(mds mds.config bulkhead-mds-config.5)
install_service(mds bulkhead-mds bulkhead-etcd)

install_program(csi bulkhead-csi 8)

install(FILES ${CMAKE_SOURCE_DIR}/client/lib/example.c DESTINATION ${data}/examples
        COMPONENT development)

set(module src/bulkhead-${PROJECT_VERSION})
configure_file(dkms.conf dkms.conf @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dkms.conf DESTINATION ${module} COMPONENT dkms)
install(FILES ${CMAKE_SOURCE_DIR}/proto/kernel.h ${CMAKE_SOURCE_DIR}/proto/wire.h
        DESTINATION ${module}/proto COMPONENT dkms)
install(DIRECTORY ${CMAKE_SOURCE_DIR}/kmod DESTINATION ${module} COMPONENT dkms FILES_MATCHING
        REGEX "(\\.[ch]|/Kbuild|/Makefile)$" PATTERN *.mod.c EXCLUDE)
