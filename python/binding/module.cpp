#include "corral/actor_errors.h"
#include "parts.h"
#include "runtime/error.h"

namespace nb = nanobind;

NB_MODULE(_core, module) {       // NOLINT: the macro's own code.
  nb::set_leak_warnings(false);  // Workers end without finalising Python.
  module.attr("version") = CORRAL_VERSION;
  const nb::exception<corral::Error> error(module, "Error");
  const nb::exception<corral::InvalidInput> invalid_input(module, "InvalidInput", error);
  const nb::exception<corral::Infeasible> infeasible(module, "Infeasible", error);
  const nb::exception<corral::ActorDied> actor_died(module, "ActorDied", error);
  const nb::exception<corral::Cancelled> cancelled(module, "Cancelled", error);
  const nb::exception<corral::RemoteError> remote_error(module, "RemoteError", error);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const corral::detail::Interrupted& interrupted) {
      PyErr_SetString(PyExc_KeyboardInterrupt, interrupted.what());
    }
  });
  corral::python::bind_actors(module);
  corral::python::bind_algorithms(module);
  corral::python::bind_driver(module);
  corral::python::bind_worker(module);
}
