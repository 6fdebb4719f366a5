add_executable(char_lstm char_lstm/main.cpp)
target_link_libraries(char_lstm PRIVATE caulk::caulk)
