# seedfeed::client, the library that C++ trainers link. It exports only what its headers declare.
add_library(seedfeed_client SHARED $<TARGET_OBJECTS:seedfeed_client_cpp>)
add_library(seedfeed::client ALIAS seedfeed_client)
target_link_libraries(seedfeed_client PRIVATE seedfeed_common_ipc)
target_link_options(seedfeed_client PRIVATE LINKER:--exclude-libs,ALL)
target_compile_features(seedfeed_client PUBLIC cxx_std_20)
target_include_directories(seedfeed_client PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/client/cpp/include>"
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/common/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
# The public structs may grow, so a program is rebuilt for each minor release.
set_target_properties(seedfeed_client PROPERTIES
  EXPORT_NAME client
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

install(TARGETS seedfeed)
install(TARGETS seedfeed_client EXPORT seedfeed)
install(DIRECTORY client/cpp/include/ common/include/ TYPE INCLUDE)
install(EXPORT seedfeed NAMESPACE seedfeed:: FILE seedfeed-config.cmake
  DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/seedfeed")
include(CMakePackageConfigHelpers)
write_basic_package_version_file(seedfeed-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/seedfeed-config-version.cmake"
  DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/seedfeed")
