bulkhead_library(bh_mds bh_common ${ROCKSDB})

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/families.c)
  add_executable(bulkhead-mds main.c)
  target_link_libraries(bulkhead-mds bh_mds)
endif()
