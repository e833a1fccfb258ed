# The libraries that corral links. An installed corral finds them with this same file.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(corral_zmq REQUIRED IMPORTED_TARGET GLOBAL libzmq)
pkg_check_modules(corral_hwloc REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.5)
pkg_check_modules(corral_sqlite REQUIRED IMPORTED_TARGET GLOBAL sqlite3)
pkg_check_modules(corral_xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
pkg_check_modules(corral_yaml REQUIRED IMPORTED_TARGET GLOBAL yaml-cpp)
pkg_check_modules(corral_re2 REQUIRED IMPORTED_TARGET GLOBAL re2)
pkg_check_modules(corral_zlib REQUIRED IMPORTED_TARGET GLOBAL zlib)
pkg_check_modules(corral_fmt REQUIRED IMPORTED_TARGET GLOBAL fmt>=8)

# Some versions of RE2 ask for the oldest standard that they need, which would replace C++20.
get_target_property(corral_re2_options PkgConfig::corral_re2 INTERFACE_COMPILE_OPTIONS)
if(corral_re2_options)
  list(FILTER corral_re2_options EXCLUDE REGEX "^-std=")
  set_target_properties(PkgConfig::corral_re2 PROPERTIES INTERFACE_COMPILE_OPTIONS "${corral_re2_options}")
endif()
