#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace corral {
namespace detail {

template <class Interface>
struct Table;

}  // namespace detail

template <class Constructor, auto... Methods>
class Actor;

/// The table that makes a plain class an actor: its name, its constructor's parameters, and the
/// methods that can be called. The class returns it from `interface()`:
///
///     static constexpr auto interface() {
///       return corral::Actor<Counter(int)>("Counter").method<&Counter::add>("add");
///     }
template <class T, class... Params, auto... Methods>
class Actor<T(Params...), Methods...> {
 public:
  constexpr explicit Actor(std::string_view name) : name_(name) {}

  template <auto Method>
  constexpr Actor<T(Params...), Methods..., Method> method(std::string_view name) const {
    Actor<T(Params...), Methods..., Method> longer(name_);
    std::ranges::copy(method_names_, longer.method_names_.begin());
    longer.method_names_.back() = name;
    return longer;
  }

 private:
  template <class, auto...>
  friend class Actor;
  template <class>
  friend struct detail::Table;

  std::string_view name_;
  std::array<std::string_view, sizeof...(Methods)> method_names_{};
};

}  // namespace corral
