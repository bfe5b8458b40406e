// seedfeed._core. It is private: client/python/seedfeed/_core.pyi describes it.
#pragma once

#include <nanobind/nanobind.h>

namespace seedfeed {

void BindStream(nanobind::module_& module);
void BindFeed(nanobind::module_& module);
void BindSeeding(nanobind::module_& module);

}  // namespace seedfeed
