#pragma once

#include <array>
#include <chrono>
#include <complex>
#include <concepts>
#include <cstring>
#include <filesystem>
#include <limits>
#include <optional>
#include <ranges>
#include <sstream>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "corral/config.h"
#include "corral/detail/fields.h"
#include "corral/reader.h"
#include "corral/writer.h"

/// The Codecs of standard types, of corral's plain values, and of structs made of them. One that is
/// built from other types lists them as `Parts`, from which actors' signatures are made.

namespace corral {
namespace detail {

template <class T>
concept TupleLike = requires { typename std::tuple_size<T>::type; };

template <class T>
concept Container = std::ranges::sized_range<T> &&
                    requires(T items, T::value_type item) { items.insert(items.end(), item); };

template <class T>
concept PlainStruct = std::is_class_v<T> && std::is_aggregate_v<T> && !TupleLike<T>;

template <class T>
concept RandomEngine = requires(T engine) {
  engine.discard(1);
  engine.seed();
};

template <class T>
concept Numeric = (std::is_arithmetic_v<T> && !std::same_as<T, bool>) || std::same_as<T, std::byte>;

/// Builds a T from an array whose items have the types of the tuple `Items`.
template <class T, class Items>
T read_items(const Reader& reader) {
  reader.expect_size(std::tuple_size_v<Items>);
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return T{reader[I].read<std::remove_cvref_t<std::tuple_element_t<I, Items>>>()...};
  }(std::make_index_sequence<std::tuple_size_v<Items>>());
}

template <class T>
std::size_t items_in(std::size_t size_bytes) {
  if (size_bytes % sizeof(T) != 0) throw DecodeError("an array ends in the middle of an item");
  return size_bytes / sizeof(T);
}

}  // namespace detail

template <>
struct Codec<bool> {
  static void write(Writer& writer, bool flag) { writer.boolean(flag); }
  static bool read(const Reader& reader) { return reader.boolean(); }
};

template <std::integral T>
struct Codec<T> {
  static void write(Writer& writer, T number) {
    if constexpr (std::is_signed_v<T>) {
      writer.integer(number);
    } else {
      writer.unsigned_integer(number);
    }
  }
  static T read(const Reader& reader) {
    if constexpr (std::is_signed_v<T>) {
      return narrow(reader.integer());
    } else {
      return narrow(reader.unsigned_integer());
    }
  }

 private:
  template <class Wide>
  static T narrow(Wide number) {
    if (number < std::numeric_limits<T>::min() || number > std::numeric_limits<T>::max()) {
      throw DecodeError("an integer is out of range");
    }
    return static_cast<T>(number);
  }
};

template <std::floating_point T>
struct Codec<T> {
  static void write(Writer& writer, T number) { writer.floating(static_cast<double>(number)); }
  static T read(const Reader& reader) { return static_cast<T>(reader.floating()); }
};

template <class T>
  requires std::is_enum_v<T>
struct Codec<T> {
  using Number = std::underlying_type_t<T>;
  static void write(Writer& writer, T value) { writer.write(static_cast<Number>(value)); }
  static T read(const Reader& reader) { return static_cast<T>(reader.read<Number>()); }
};

template <>
struct Codec<std::string> {
  static void write(Writer& writer, const std::string& text) { writer.text(text); }
  static std::string read(const Reader& reader) { return std::string(reader.text()); }
};

template <>
struct Codec<std::filesystem::path> {
  static void write(Writer& writer, const std::filesystem::path& path) {
    writer.text(path.native());
  }
  static std::filesystem::path read(const Reader& reader) { return reader.text(); }
};

template <class Rep, class Period>
struct Codec<std::chrono::duration<Rep, Period>> {
  using Duration = std::chrono::duration<Rep, Period>;
  static void write(Writer& writer, Duration duration) { writer.write(duration.count()); }
  static Duration read(const Reader& reader) { return Duration(reader.read<Rep>()); }
};

template <class Clock, class Duration>
struct Codec<std::chrono::time_point<Clock, Duration>> {
  using Moment = std::chrono::time_point<Clock, Duration>;
  static void write(Writer& writer, Moment moment) { writer.write(moment.time_since_epoch()); }
  static Moment read(const Reader& reader) { return Moment(reader.read<Duration>()); }
};

template <class T>
struct Codec<std::complex<T>> {
  static void write(Writer& writer, const std::complex<T>& number) {
    writer.write_array(number.real(), number.imag());
  }
  static std::complex<T> read(const Reader& reader) {
    return {reader[0].read<T>(), reader[1].read<T>()};
  }
};

/// The engines of <random>, whose only portable form is text.
template <detail::RandomEngine T>
struct Codec<T> {
  static void write(Writer& writer, const T& engine) {
    writer.text((std::ostringstream() << engine).str());
  }
  static T read(const Reader& reader) {
    T engine;
    if (!(std::istringstream(std::string(reader.text())) >> engine))
      throw DecodeError("expected a random engine");
    return engine;
  }
};

/// An array of none or one, so that optionals nest.
template <class T>
struct Codec<std::optional<T>> {
  using Parts = std::tuple<T>;
  static void write(Writer& writer, const std::optional<T>& value) {
    if (value) {
      writer.write_array(*value);
    } else {
      writer.write_array();
    }
  }
  static std::optional<T> read(const Reader& reader) {
    if (reader.size() == 0) return std::nullopt;
    return reader[0].read<T>();
  }
};

template <class... Ts>
struct Codec<std::variant<Ts...>> {
  using Variant = std::variant<Ts...>;
  using Parts = std::tuple<Ts...>;
  static void write(Writer& writer, const Variant& value) {
    std::visit([&](const auto& held) { writer.write_array(value.index(), held); }, value);
  }
  template <std::size_t Index = 0>
  static Variant read(const Reader& reader) {
    if constexpr (Index == sizeof...(Ts)) {
      throw DecodeError("a variant holds an unknown alternative");
    } else {
      if (reader[0].unsigned_integer() != Index) return read<Index + 1>(reader);
      return Variant(std::in_place_index<Index>,
                     reader[1].read<std::variant_alternative_t<Index, Variant>>());
    }
  }
};

template <detail::TupleLike T>
struct Codec<T> {
  using Parts = T;
  static void write(Writer& writer, const T& tuple) {
    std::apply([&](const auto&... items) { writer.write_array(items...); }, tuple);
  }
  static T read(const Reader& reader) { return detail::read_items<T, T>(reader); }
};

template <detail::PlainStruct T>
struct Codec<T> {
  // An error here means a base class or a C array. Specialise Codec for such a struct.
  using Parts = decltype(detail::tie_fields(std::declval<T>()));
  static void write(Writer& writer, const T& value) { writer.write(detail::tie_fields(value)); }
  static T read(const Reader& reader) { return detail::read_items<T, Parts>(reader); }
};

template <detail::Container T>
struct Codec<T> {
  using Parts = std::tuple<typename T::value_type>;
  static void write(Writer& writer, const T& items) {
    writer.begin_array(items.size());
    for (const auto& item : items) writer.write<typename T::value_type>(item);
  }
  static T read(const Reader& reader) {
    T items;
    for (std::size_t i = 0; i < reader.size(); ++i) {
      items.insert(items.end(), reader[i].read<typename T::value_type>());
    }
    return items;
  }
};

template <class T, std::size_t Size>
struct Codec<std::array<T, Size>> {
  using Parts = std::tuple<T>;
  static void write(Writer& writer, const std::array<T, Size>& items) {
    writer.begin_array(Size);
    for (const T& item : items) writer.write(item);
  }
  static std::array<T, Size> read(const Reader& reader) {
    reader.expect_size(Size);
    std::array<T, Size> items{};
    for (std::size_t i = 0; i < Size; ++i) items[i] = reader[i].read<T>();
    return items;
  }
};

template <detail::Numeric T>
struct Codec<std::vector<T>> {
  static void write(Writer& writer, const std::vector<T>& items) {
    writer.blob(std::as_bytes(std::span(items)));
  }
  static std::vector<T> read(const Reader& reader) {
    const std::span<const std::byte> bytes = reader.blob();
    std::vector<T> items(detail::items_in<T>(bytes.size()));
    if (!items.empty()) std::memcpy(items.data(), bytes.data(), bytes.size());
    return items;
  }
};

template <class T>
struct Codec<SharedArray<T>> {
  static void write(Writer& writer, const SharedArray<T>& items) {
    writer.blob(std::as_bytes(items.span()));
  }
  static SharedArray<T> read(const Reader& reader) {
    const SharedBytes bytes = reader.shared_blob();
    return {{reinterpret_cast<const T*>(bytes.data()), detail::items_in<T>(bytes.size())},
            bytes.owner()};
  }
};

template <>
struct Codec<Value> {
  static void write(Writer& writer, const Value& value);
  static Value read(const Reader& reader);
};

template <>
struct Codec<Config> {
  static void write(Writer& writer, const Config& config);
  static Config read(const Reader& reader);
};

namespace detail {

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// For values that hold no handle or object.
template <class T>
std::string encode(const T& value) {
  Sink sink;
  Writer(sink).write(value);
  if (!sink.attachments().empty()) {
    throw InvalidInput("a handle or an object cannot be stored: it means nothing to a later run");
  }
  return sink.take_bytes();
}

template <class T>
T decode(std::span<const std::byte> bytes) {
  return Document(bytes).root().read<T>();
}

template <class T>
T decode(std::string_view bytes) {
  return decode<T>(bytes_of(bytes));
}

}  // namespace detail
}  // namespace corral
