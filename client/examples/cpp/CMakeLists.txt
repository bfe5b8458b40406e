# A project of its own, built against an installed Seedfeed.
cmake_minimum_required(VERSION 3.22)
project(trainer LANGUAGES CXX)

find_package(seedfeed 0.1 REQUIRED)
add_executable(trainer trainer.cc)
target_link_libraries(trainer PRIVATE seedfeed::client)
