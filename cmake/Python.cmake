# Builds the wheel's two binaries: the extension module and the daemon.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS client/python/binding/*.cc)
nanobind_add_module(_core NB_DOMAIN seedfeed NOMINSIZE ${binding_sources})
# Python workers run native steps in their own process, so the module has the sources too.
target_link_libraries(_core PRIVATE seedfeed_client_cpp seedfeed_server_sources)
seedfeed_expose(_core client/python)

# Other packages load their own Protobuf and Boost, so the module exports only its entry point.
file(WRITE "${PROJECT_BINARY_DIR}/_core.map" "{ global: PyInit__core; local: *; };")
target_link_options(_core PRIVATE
  "LINKER:--version-script=${PROJECT_BINARY_DIR}/_core.map,--as-needed")

install(TARGETS _core DESTINATION seedfeed)
install(TARGETS seedfeed DESTINATION seedfeed/bin)
