# The libraries that corral links. An installed corral finds them with this same file.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

# Defines PkgConfig::corral_NAME from a pkg-config module.
function(corral_find_module name module)
  pkg_check_modules(corral_${name} REQUIRED IMPORTED_TARGET GLOBAL ${module})

  # FindPkgConfig moves -isystem from the options to the include folders on its first run only.
  # Its cache entries are the same on every run, so with those a second run recompiles nothing.
  set(options "$CACHE{corral_${name}_CFLAGS_OTHER}")
  # Some versions of RE2 ask for the oldest standard that they need, which would replace C++20.
  list(FILTER options EXCLUDE REGEX "^-std=")
  set_target_properties(PkgConfig::corral_${name} PROPERTIES
    INTERFACE_COMPILE_OPTIONS "${options}"
    INTERFACE_INCLUDE_DIRECTORIES "$CACHE{corral_${name}_INCLUDE_DIRS}")
endfunction()

corral_find_module(zmq libzmq)
corral_find_module(hwloc hwloc>=2.5)
corral_find_module(sqlite sqlite3)
corral_find_module(xxhash libxxhash)
corral_find_module(yaml yaml-cpp)
corral_find_module(re2 re2)
corral_find_module(utf8proc libutf8proc)
corral_find_module(zlib zlib)
corral_find_module(fmt fmt>=8)

# The sources take fmt::format from fmt/core.h, where fmt 12.2 declares it only on request.
if("$CACHE{corral_fmt_VERSION}" VERSION_GREATER_EQUAL 12)
  target_compile_definitions(PkgConfig::corral_fmt INTERFACE FMT_DEPRECATED_HEAVY_CORE)
endif()
