# The wheel: the client's extension, the Python worker's, and the daemon.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS client/python/binding/*.cc)
nanobind_add_module(_core NB_DOMAIN seedfeed NOMINSIZE ${binding_sources})
target_link_libraries(_core PRIVATE seedfeed_client_cpp)
seedfeed_expose(_core client/python)

nanobind_add_module(_link NB_DOMAIN seedfeed NOMINSIZE server/worker/python/link.cc)
target_link_libraries(_link PRIVATE seedfeed_server_worker)

foreach(module _core _link)
  # Other packages load their own Protobuf and Boost, so nothing of ours may be visible to them.
  file(WRITE "${PROJECT_BINARY_DIR}/${module}.map" "{ global: PyInit_${module}; local: *; };")
  target_link_options(${module} PRIVATE
    "LINKER:--version-script=${PROJECT_BINARY_DIR}/${module}.map,--as-needed")
endforeach()

install(TARGETS _core _link DESTINATION seedfeed)
install(FILES server/worker/python/_link.pyi server/worker/python/_worker.py DESTINATION seedfeed)
install(TARGETS seedfeed DESTINATION seedfeed/bin)
