// seedfeed._core. It is private: client/python/seedfeed/_core.pyi describes it.
#pragma once

#include <nanobind/nanobind.h>

namespace seedfeed {

void BindStream(nanobind::module_& module);
void BindDaemonClient(nanobind::module_& module);
void BindSeeding(nanobind::module_& module);
void BindWorker(nanobind::module_& module);
void BindOps(nanobind::module_& module);

}  // namespace seedfeed
