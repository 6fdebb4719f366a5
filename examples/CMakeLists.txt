add_executable(char_lstm char_lstm/main.cpp)
target_link_libraries(char_lstm PRIVATE caulk::caulk)

add_executable(plain_c plain_c.c)
set_target_properties(plain_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(plain_c PRIVATE caulk::caulk m)

add_executable(stream_signal streaming/main.cpp)
target_link_libraries(stream_signal PRIVATE caulk::caulk)

if(CAULK_WITH_CUDA)
  add_executable(cuda_graph cuda_graph.cpp)
  target_link_libraries(cuda_graph PRIVATE caulk::caulk CUDA::cudart_static)
endif()
