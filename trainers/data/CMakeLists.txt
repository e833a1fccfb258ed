# What reading and batching data needs apart from LibTorch, whose headers are slow to compile and
# bring another version of fmt.
corral_layer(data
  SOURCES array_files.cpp data_file.cpp images.cpp npy.cpp safetensors.cpp sampler.cpp
  ON corral_runtime
  USES PkgConfig::corral_zlib PkgConfig::corral_re2)

set_source_files_properties(images.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
