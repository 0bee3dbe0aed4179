# Compiles the portal's files into bh_mds, as the table that mds/api/portal.h declares.
file(GLOB_RECURSE portal_files CONFIGURE_DEPENDS portal/*.html portal/*.css portal/*.js portal/*.svg)
add_custom_command(
  OUTPUT portal_files.c
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=portal_files.c "-DFILES=${portal_files}"
          -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  DEPENDS ${portal_files} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  VERBATIM)
target_sources(bh_mds PRIVATE portal_files.c)
